#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Links, special files, attributes, holes and fcntl's locks, between two hosts.
. "$(dirname "$0")/../cli/lib.sh"
need python3 flock unshare
need_root 'to change users and make devices'
two_hosts 128M

python3 "$TOP/tests/mount/posix_cases.py" "$T/a" "$T/b"
famfs run -- python3 "$TOP/tests/mount/posix_cases.py" "$T/a" "$T/b"

famfs run -- flock a sh -c '! flock -n b true && flock -n a/file true'
famfs run -- flock -w 60 b true

# The capabilities of a user namespace don't keep setgid.
install -m 2644 -o 65534 /dev/null a/setgid
as_nobody unshare -Ur python3 -c 'import os, struct
os.setxattr("a/setgid", "system.posix_acl_access",
            struct.pack("I" + "HHi" * 3, 2, 1, 7, -1, 4, 5, -1, 32, 5, -1))'
same "$(stat -c %a b/setgid)" 755

truncate -s 1G a/sparse
store='import mmap, os
view = mmap.mmap(os.open("a/sparse", os.O_RDWR), 0)
for at in range(0, len(view), 4096): view[at] = 1'
status=0
(ulimit -c 0 && famfs run -- python3 -c "$store") 2>/dev/null || status=$?
same "$(kill -l $status)" BUS
rm a/sparse
clean
