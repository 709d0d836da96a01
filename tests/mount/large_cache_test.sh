#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A cached file that is larger than the pool reads right in every way, and never passes for filled.
. "$(dirname "$0")/../cli/lib.sh"
need python3
two_hosts 32M

head -c 41M /dev/urandom >origin
famfs cache add --lazy origin a/large
cmp a/large origin &
python3 - <<'END'
import mmap

with open("b/large") as file, open("origin", "rb") as origin:
    mapped, expected = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), origin.read()
assert mapped[:] == expected
END
wait $!
famfs run -- cmp b/large origin
famfs cat pool:/large | cmp - origin
exits 1 'no space' famfs cache fill a/large

# By way of the server, a fill is a series of fetches.
if [ "$(id -u)" = 0 ]; then
	mount_as c -o allow_other
	exits 1 'no space' as_nobody famfs cache fill c/large
fi
clean
