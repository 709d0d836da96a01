#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What fsck and scrub print and return for a damaged pool.
. "$(dirname "$0")/lib.sh"

scribble() { # OFFSET
	printf 'XXXXXXXX' | dd of=pool bs=1 seek="$1" conv=notrunc status=none
}

new_pool 64M
head -c 5M /dev/zero >data
famfs cp data pool:/a-name-to-find
exits 0 '1 files .* checked, 0 damaged' famfs scrub pool

scribble "$(grep -abo a-name-to-find pool | sed -n '$s/:.*//p')"
famfs cat pool:/a-name-to-find | cmp - data
exits 4 'damaged' famfs fsck pool
exits 4 'damaged' fsck.famfs -a pool
exits 1 'repaired' famfs fsck --repair pool
exits 0 clean famfs fsck pool

scribble 16
exits 4 '"clean": false' famfs fsck --json pool
exits 1 'superblock' fsck.famfs -y pool
clean

scribble $(($(famfs getmap --json pool:/a-name-to-find | jq '.[0].extents[0].offset') + 100))
exits 4 'damaged: /a-name-to-find: .*offset 0 of the file' famfs scrub pool

truncate -s 40M pool
exits 1 'short|smaller|size' famfs ls pool:/

# A stray write takes the superblocks, the heads, the roots and the hosts' slots.
for size in 64M 1G; do
	new_pool $size
	famfs cp data pool:/kept
	dd if=/dev/zero of=pool bs=1M count=1 conv=notrunc status=none
	exits 1 'remains.*fsck' famfs ls pool:/
	exits 4 'superblocks.*--repair' famfs fsck pool
	exits 1 'spare' famfs fsck --repair pool
	clean
	famfs cat pool:/kept | cmp - data
done

# What was erased or overwritten on purpose stays so.
famfs mkfs -f -k pool
exits 8 'no famfs' famfs fsck --repair pool
new_pool 64M
dd if=/dev/zero of=pool bs=1M count=1 conv=notrunc status=none
mkswap pool &>/dev/null
exits 8 'swap' famfs fsck --repair pool
