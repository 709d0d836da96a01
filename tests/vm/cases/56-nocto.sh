# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Links, special files, attributes, holes and fcntl's locks, on a mount that does not catch up.
. tests/vm/lib.sh

if turn 0; then famfs mkfs -f "$POOL" >/dev/null; fi
turn
mount_pool -o rw,nocto
if turn 0; then /usr/bin/python3 tests/mount/posix_cases.py /mnt >/tmp/posix || fail "$(tail -n1 /tmp/posix)"; fi
leave_pool
