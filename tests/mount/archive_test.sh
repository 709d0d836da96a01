#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# cp -a and status on mounts: by way of the pool, and as a user who has only the mount.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/cli/archive_lib.sh"
need_rich_tree
two_hosts 64M

famfs cp -a tree a
same_richly tree b/tree
famfs cp -a b/tree out
same_richly tree out
exits 0 '\(hole\)$' famfs getmap b/tree/sparse

exits 0 '^a holds an exclusive lock on bytes 5 to 14 of /tree/hole ' python3 -c '
import fcntl, subprocess
with open("a/tree/hole", "r+") as f:
    fcntl.lockf(f, fcntl.LOCK_EX, 10, 5)
    subprocess.run(["famfs", "status", "b"])'

# cat does not chase its own output, by whatever way it reaches the file.
echo once >a/log
for path in a/log b/log pool:/log; do
	exits 1 'is the output file' bash -c "ulimit -f 8; famfs cat $path >>a/log"
done
famfs cat a/log >a/other
same "$(cat a/log a/other)" $'once\nonce'

need_root "to be another user"
chmod 600 pool
rm tree/device
chown -hR 65534:65534 tree
mkdir -m 777 a/all
as_nobody famfs cp -a tree a/all
same_richly tree b/all/tree
clean
