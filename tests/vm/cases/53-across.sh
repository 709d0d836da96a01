# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The same between hosts, with inotify, a shared log, and SQLite.
. tests/vm/lib.sh

fresh_pool
across "$(by_level 10 300)"
eventually nothing_pinned
leave_pool
