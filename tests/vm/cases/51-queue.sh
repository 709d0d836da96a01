# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# pcq carries messages from one guest to the other, with none lost or reordered.
. tests/vm/lib.sh

count=$(by_level 20000 1000000)

fresh_pool
if turn 0; then famfs pcq -C -b 64 -n 4096 /mnt/queue >/dev/null; fi
turn
role=(--producer --consumer)
famfs pcq "${role[HOST]}" -N "$count" -S 7 -f /tmp/status /mnt/queue
same "$(</tmp/status)" "$count"
leave_pool
