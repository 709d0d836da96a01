# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A removed file keeps its bytes while another host maps it, and then gives its space back.
. tests/vm/lib.sh

fresh_pool
if turn 0; then
	famfs creat -s 32M /mnt/held
	use fill /mnt/held 3 >/dev/null
fi
if turn 1; then
	hold hold /mnt/held
	same "$(ask close)" ok
	sum=$(ask sum)
	[[ $sum != 0000000000000000 ]]
fi
if turn 0; then
	rm /mnt/held
	fill_pool full
	refused 'no space' dd if=/dev/zero of=/mnt/full/0 bs=1M count=8 oflag=append conv=notrunc
	(($(figure pinned) >= 32 * MIB))
fi
if turn 1; then
	famfs logplay /mnt
	[[ ! -e /mnt/held ]]
	same "$(ask sum)" "$sum"
	same "$(ask unmap)" ok
fi
if turn 0; then
	eventually nothing_pinned
	famfs creat -s 24M /mnt/again
	rm -r /mnt/full
	famfs creat -s 64M /mnt/cured
fi
if turn 1; then let_go; fi
leave_pool
