#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Real programs write on one host, and another finds their work right.
. "$(dirname "$0")/../cli/lib.sh"
need tar rsync git cc sqlite3 ldb
two_hosts "${SIZE:-512M}"

"$TOP/tests/mount/workloads" write a
famfs logplay b
"$TOP/tests/mount/workloads" check b
famfs check b
clean
