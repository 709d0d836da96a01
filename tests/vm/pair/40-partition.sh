# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A partition grows under both guests' mounts.
. tests/vm/lib.sh

[[ -b $POOL ]] || skip "only a pmem device has partitions"
whole=${devices[HOST]} sectors=$((MIB / 512))
addpart "$whole" 1 $((256 * sectors)) $((64 * sectors))
POOL=${whole}p1
fresh_pool
resizepart "$whole" 1 $((256 * sectors))
if turn 0; then
	famfs grow /mnt >/dev/null
	famfs creat -s 96M /mnt/large
	tell sum "$(use fill /mnt/large 1)"
fi
if turn 1; then same "$(use sum /mnt/large)" "$(told sum)"; fi
leave_pool
turn
delpart "$whole" 1
