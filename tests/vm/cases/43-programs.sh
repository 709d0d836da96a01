# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Real programs write on host 0, and host 1 checks what they left.
. tests/vm/lib.sh

TREE=$(by_level /usr/include/linux/netfilter /usr/include/linux) ROWS=$(by_level 1000 20000)
export TREE ROWS

fresh_pool
if turn 0; then workloads write /mnt >/dev/null; fi
if turn 1; then
	famfs logplay /mnt
	workloads check /mnt >/dev/null
fi
leave_pool
