#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A program cannot tell famfs run from the kernel, and is told where zero-copy is lost.
. "$(dirname "$0")/../cli/lib.sh"
need python3 unshare
need_root 'to change users and namespaces'
two_hosts 128M

SERVER=$(server_of a) famfs run -- python3 "$TOP/tests/mount/one_copy_cases.py"
for race in rewrite offset end fork; do
	timeout 300 famfs run -- "$BUILD/tests/mount/races" $race a/$race
done

mkdir a/layer empty merged
echo text >a/layer/file
same "$(famfs run -- dd if=a/layer/file status=none 2>&1)" text
exits 0 'not zero-copy.*IPC namespace' unshare --ipc famfs run -- dd if=a/layer/file
mount -t overlay -o "lowerdir=$T/empty:$T/a/layer" overlay merged
exits 0 'merged: warning: .*not zero-copy' famfs run -- true
umount merged
exits 0 'no famfs mount is in sight' \
	unshare --mount sh -c 'umount -al -t famfs,fuse.famfs && famfs run -- true'
clean
