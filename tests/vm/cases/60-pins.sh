# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Space under a long-term pin stays out of use past close, munmap, removal and unmount.
. tests/vm/lib.sh

fresh_pool
if turn 1; then
	famfs creat -s 8M /mnt/buffer
	hold hold-rw /mnt/buffer
	tell pin "$(ask pin)"
	same "$(ask unmap) $(ask close)" 'ok ok'
fi
turn
if ! offers_pins; then
	[[ $(told pin) =~ EOPNOTSUPP|EFAULT ]] || fail "a pin was not refused"
	if turn 1; then let_go; fi
	leave_pool
	exit
fi
same "$(told pin)" ok

still_pinned() {
	turn
	((HOST == 0)) || sleep 1 # for the module's reaper to get it wrong in
	if turn 0; then (($(figure pinned) >= 8 * MIB)); fi
}

if turn 0; then rm /mnt/buffer; fi
still_pinned
if turn 1; then umount /mnt; fi
still_pinned
if turn 1; then same "$(ask unpin)" ok; fi
if turn 0; then eventually nothing_pinned; fi
if turn 1; then
	let_go
	mount_pool
fi
leave_pool
