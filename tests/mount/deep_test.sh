#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Every walk works on a tree of $DEPTH levels, with a small stack and few descriptors.
. "$(dirname "$0")/../cli/lib.sh"
need python3 jq
DEPTH=${DEPTH:-200}
need_fuse
new_pool $((DEPTH / 32 + 64))M
mount_as a

tight() { (ulimit -s 128 -n 100 && "$@"); }
bottom=$(printf 'd/%.0s' $(seq "$DEPTH"))

# Each level has a file, and a directory on either side of the one that goes on.
python3 - "$DEPTH" <<'END'
import os, sys

os.mkdir("tree")
os.chdir("tree")
for level in range(int(sys.argv[1])):
    with open("file", "w") as file:
        file.write(str(level))
    for name in "cde":
        os.mkdir(name)
    os.chdir("d")
END
census() { find "$1" -printf '%d %f %y %m %T@\n' | grep -v '^0' | sort | cksum; }
counts() { famfs df --json pool | jq -r '"\(.files) \(.directories)"'; }

tight famfs cp -r -t 2 tree pool:/in
tight famfs cp -r -t 2 pool:/in pool:/within
same "$(counts)" "$((2 * DEPTH)) $((6 * DEPTH + 3))"
tight famfs cp -r -t 2 pool:/within out
same "$(census out)" "$(census tree)"
same "$(famfs cat "pool:/within/${bottom%d/}file")" $((DEPTH - 1))
tight famfs rm -r pool:/within
same "$(tight famfs ls -R pool:/in | grep -c '^file$')" "$DEPTH"
same "$(tight famfs ls -R a/in | grep -c '^file$')" "$DEPTH"
same "$(tight famfs ls -R --json pool:/in | tr , '\n' | grep -c '"name": "file"')" "$DEPTH"
exits 0 "^$((4 * DEPTH + 1)) names checked, 0 diff" tight famfs check a
exits 0 '^$' tight famfs cache fill a/in
exits 0 . tight famfs scrub pool
exits 0 . tight famfs fsck pool
tight famfs rm -r a/in
same "$(counts)" '0 1'

# An origin's path has a limit, so only the directories can be this deep.
find tree -mindepth 20 -type f -delete
tight famfs cache add tree a
same "$(counts)" "19 $((3 * DEPTH + 2))"
same "$(tight famfs cache status --json a/tree | jq '.size == .present and .size > 0')" true
tight famfs rm -r pool:/tree

# One at a time, as arguments lie on the stack too.
tight famfs mkdir -p "a/$bottom"
tight famfs mkdir -p "pool:/$bottom/last"
same "$(famfs ls "pool:/$bottom")" last
# With no access to the pool, every step goes through the kernel.
if [ "$(id -u)" = 0 ]; then
	famfs umount a
	mount_as a -o allow_other
	famfs mkdir -m 777 a/public
	tight as_nobody famfs mkdir -p "a/public/$bottom"
	tight as_nobody famfs rm -r a/public/d
	famfs rm -d a/public
fi
tight famfs rm -r a/d
same "$(counts)" '0 1'
clean
