# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Files go on growing after a growth that failed in a full pool.
. tests/vm/lib.sh

fresh_pool
across 0 room_after_a_failed_growth
leave_pool
