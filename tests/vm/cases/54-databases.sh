# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# SQLite's WAL and LMDB pass from host to host as their writers are killed, and lose no commit.
. tests/vm/lib.sh

fresh_pool
across "$(by_level 20 200)" wal_counts lmdb_counts
eventually nothing_pinned
leave_pool
