# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A quota refuses, or evicts what the other guest does not read.
. tests/vm/lib.sh

fresh_pool
head -c $((MIB / 4)) /dev/zero >/tmp/value
if turn 0; then
	mkdir /mnt/store
	famfs quota set 512K /mnt/store
	cp /tmp/value /mnt/store/hot
	cp /tmp/value /mnt/store/0
	refused 'quota exceeded' cp /tmp/value /mnt/store/1
	famfs quota set --evict 768K /mnt/store
fi
for ((i = 1; i <= $(by_level 3 30); i++)); do
	if turn 1; then : </mnt/store/hot; fi
	if turn 0; then cp /tmp/value "/mnt/store/$i"; fi
done
turn
same "$(cd /mnt/store && echo *)" "$((i - 2)) $((i - 1)) hot"
same "$(stat -f -c '%b %a' /mnt/store)" '192 0'
leave_pool
