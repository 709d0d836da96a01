# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A guest that lacks a device, from the start or by an unbind, fails only the files that lie there.
. tests/vm/lib.sh

POOL=${devices[HOST]} second=${devices[1 - HOST]}

if turn 0; then
	famfs mkfs -q -f "$POOL" "$second"
	mount_pool
	famfs cp --device "$POOL" /bin/bash /mnt/here
	famfs cp --device "$second" /bin/bash /mnt/there
fi
if turn 1; then
	unbind "$second"
	[[ $(mount_pool -o rw,nocto 2>&1) == *'#1 is missing'* ]] || fail "the mount did not say so"
	cmp /mnt/here /bin/bash
	cp /bin/bash /mnt/new
	hold hold /mnt/there
	same "$(ask load 0) $(ask read 0)" 'SIGBUS EIO'
	bind_again "$second"
	eventually cmp -s /mnt/there /bin/bash 2>/dev/null
	same "$(ask load 0)" 127
	let_go

	hold hold-rw /mnt/there
	same "$(ask store 0 127)" ok
	unbind "$second"
	same "$(ask load 0) $(ask read 0) $(ask fsync)" 'SIGBUS EIO EIO'
	let_go
	cmp /mnt/here /bin/bash
	echo on >>/mnt/new
	# device_dax miscounts the references of a device that is still open when it is bound again.
	famfs umount /mnt
	bind_again "$second"
fi
if turn 0; then
	cmp /mnt/there /bin/bash
	same "$(tail -c 3 /mnt/new)" on
	famfs umount /mnt
fi
