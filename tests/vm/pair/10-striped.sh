# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Two guests whose devices have each other's names map one striped file, by huge pages.
. tests/vm/lib.sh

if turn 0; then famfs mkfs -q -f "${devices[@]}"; fi
turn
mount_pool -o rw
same "$(hub)" "${devices[HOST]}"
if turn 0; then
	famfs creat --stripe -s 32M /mnt/striped
	tell sum "$(use fill /mnt/striped 1)"
	same "$(famfs getmap --json /mnt/striped | grep -o '"device": 1' | wc -l)" 8
fi
turn
# On a new mount, as one fault maps several pages that its host has used before.
famfs umount /mnt
mount_pool -o rw
faults=$(use faults /mnt/striped)
((faults >= 16 && faults <= 20)) || fail "$faults faults for 16 huge pages"
same "$(use sum /mnt/striped)" "$(told sum)"
if turn 1; then printf ab | dd of=/mnt/striped bs=2 seek=$((2 * MIB - 1)) oflag=seek_bytes conv=notrunc status=none; fi
if turn 0; then
	hold hold /mnt/striped
	same "$(ask load $((2 * MIB - 1))) $(ask load $((2 * MIB)))" '97 98'
	let_go
fi
leave_pool
