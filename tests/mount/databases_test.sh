#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# SQLite in WAL mode and LMDB, on one host, with each mix of plain and famfs run writers, and kills.
. "$(dirname "$0")/../cli/lib.sh"
need /usr/bin/python3
/usr/bin/python3 -c 'import lmdb' 2>/dev/null || skip 'needs python3-lmdb; run scripts/deps'
need_fuse
new_pool 512M
mount_as a

for engine in sqlite lmdb; do
	/usr/bin/python3 "$TOP/tests/mount/databases.py" $engine a "${SEED:-1}" "$(rounds "${KILLS:-5}")"
done
clean
