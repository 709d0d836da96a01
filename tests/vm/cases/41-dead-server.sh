# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# With no server or keeper, open files go on for a while, and changes fail; a new server takes up what was held.
. tests/vm/lib.sh

fresh_pool
if turn 1; then
	echo stored >/mnt/stored
	echo removed >/mnt/removed
	echo doomed >/mnt/doomed
	famfs creat -s 4M /mnt/mapped
	use fill /mnt/mapped 5 >/dev/null
	hold hold-rw /mnt/mapped
	same "$(ask lock)" ok
	exec {removed}</mnt/removed {growing}>/mnt/growing
	rm /mnt/removed
	echo -n before >&"$growing"
	kill_keeper_and_server
	echo -n ,during >&"$growing"
	same "$(ask store 0 9) $(ask write 1 8) $(ask load 1)" 'ok ok 8'
	sum=$(ask sum)

	# Nothing would keep a file's space, unless it is open already.
	refused 'not connected' cat /mnt/stored
	: </mnt/mapped
	refused 'not connected' mkdir /mnt/new
	refused 'not connected' dd if=/dev/zero of=/mnt/stored count=1 conv=notrunc
	refused 'no such file' cat /mnt/absent
fi
if turn 0; then
	famfs logplay /mnt
	rm /mnt/mapped /mnt/doomed
	mv /mnt/stored /mnt/moved
	famfs creat -s 64M /mnt/later
fi
if turn 1; then
	famfs logplay /mnt >/dev/null
	same "$(cd /mnt && echo *)" 'growing later moved'
	echo -n ,after >&"$growing"
	exec {growing}>&-
fi
if turn 0; then
	famfs logplay /mnt
	same "$(cat /mnt/growing)" before,during,after
	fill_pool full
fi
if turn 1; then
	same "$(ask sum) $(cat <&"$removed")" "$sum removed"
	exec {removed}<&-
	let_go
fi
if turn 0; then
	eventually nothing_pinned
	# With nocto, opens need no server.
	famfs umount /mnt
	mount_pool -o nocto
	kill_keeper_and_server
	same "$(cat /mnt/moved)" stored
	famfs logplay /mnt >/dev/null
fi
leave_pool
