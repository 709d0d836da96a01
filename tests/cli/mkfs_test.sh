#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# mkfs, and pools that are not what they should be. A refusal changes nothing.
. "$(dirname "$0")/lib.sh"
need mke2fs jq

refused() { # PATTERN POOL COMMAND...
	local before
	before=$(cksum <"$2")
	exits 1 "$1" "${@:3}"
	same "$(cksum <"$2")" "$before"
}

exits 0 'famfs [0-9a-f-]{36}' mkfs.famfs -s 64M -L $'my \e label' pool
same "$(famfs df --json pool | jq -r .label)" $'my \e label'
same $(($(df_of used) + $(df_of free))) "$(df_of size)"
famfs creat -s 1M pool:/file
refused 'famfs.*-f' pool famfs mkfs pool
refused 'famfs.*-f' pool famfs mkfs -s 128M pool
refused 'label' pool famfs mkfs -f -L "$(printf 'x%.0s' {1..64})" pool
refused 'small|at least' pool famfs mkfs -f -s 1M pool
famfs mkfs -q -f --coherent -l 8M pool
same "$(famfs ls pool:/)" ''
same "$(df_of coherent)" true
[ "$(df_of log_size)" -ge $((8 << 20)) ]

exits 1 'small|at least' famfs mkfs -s 31M tiny
exits 1 '64 ?T' famfs mkfs -s 65T huge
[[ ! -e tiny && ! -e huge ]]
exits 1 'no such file' famfs mkfs missing
# Too small a size, so that nothing is made there even if this check is lost.
exits 1 'no such device' famfs mkfs -s 1M /dev/dax99.99
exits 1 'directory|not a' famfs mkfs "$T"

mke2fs -q -t ext4 ext4 40M
refused 'ext4' ext4 famfs mkfs ext4
famfs mkfs -q -f ext4
famfs fsck ext4 >/dev/null

truncate -s 32M zeros upstream
head -c 32M /dev/urandom >garbage
: >empty
printf '\xff\x82\xb2\x87\0\0\0\0' | dd of=upstream conv=notrunc status=none
for bad in zeros garbage empty upstream; do
	refused 'famfs.*(no|not|small|upstream)' $bad famfs ls $bad:/
	refused . $bad famfs creat -s 1 $bad:/file
	exits 8 . famfs fsck $bad
done
exits 1 'upstream|Micron' famfs ls upstream:/
refused 'upstream|Micron' upstream famfs mkfs upstream

exits 2 force famfs mkfs -k pool
famfs mkfs -f -k pool
exits 1 . famfs ls pool:/
famfs mkfs -q -M pool

# Of several at once, one succeeds, and the pool is that one's.
for _ in $(seq "$(rounds 10)"); do
	rm -f raced
	for size in 32 40 48; do
		{ famfs mkfs -q -s ${size}M -L $size raced 2>/dev/null && echo $size; } &
	done >winners
	wait
	same "$(cat winners)" "$(famfs df --json raced | jq -r .label)"
	same "$(stat -c %s raced)" $(($(cat winners) << 20))
	famfs fsck raced >/dev/null
done

# A new file never shows bytes of an earlier file system.
famfs mkfs -q -f garbage
famfs creat -s 9000001 garbage:/large
famfs creat -s 100 garbage:/small
famfs cat garbage:/large garbage:/small | cmp - <(head -c 9000101 /dev/zero)
