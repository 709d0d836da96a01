# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Poison in one file is SIGBUS or EIO there, and nothing else stops.
. tests/vm/lib.sh

expect-log 'Injecting memory failure' 'Memory failure'

fresh_pool
if turn 0; then
	famfs creat -s 8M /mnt/victim
	echo fine >/mnt/other
	hold hold-rw /mnt/victim
	same "$(ask load $((4 * MIB)))" 0
	tell poison "$(ask poison $((4 * MIB)))"
	same "$(ask load $((4 * MIB))) $(ask read $((4 * MIB))) $(ask write $((4 * MIB)))" 'SIGBUS EIO EIO'
	same "$(ask load 0) $(ask read 0) $(ask store 0 1)" '0 ok ok'
	let_go
	echo still >>/mnt/other
fi
if turn 1; then
	famfs logplay /mnt
	same "$(xargs </mnt/other)" 'fine still'
fi
leave_pool
