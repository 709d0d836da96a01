#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# SQLite and LMDB, on one host and on two, with mixes of plain and famfs run writers, and kills.
. "$(dirname "$0")/../cli/lib.sh"
need /usr/bin/python3
/usr/bin/python3 -c 'import lmdb' 2>/dev/null || skip 'needs python3-lmdb; run scripts/deps'
two_hosts 512M

check() { # ENGINE DIR...
	/usr/bin/python3 "$TOP/tests/mount/databases.py" "$1" "${SEED:-1}" "$(rounds "${KILLS:-5}")" "${@:2}"
}

for engine in wal lmdb; do check $engine a; done
for engine in journal wal lmdb; do check $engine a b; done
clean
