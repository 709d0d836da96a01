#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A user mounts a pool of their own, through fusermount3.
. "$(dirname "$0")/../cli/lib.sh"
need fusermount3
if [ "$(id -u)" = 0 ] && [ -z "${IN_NAMESPACE:-}" ]; then
	IN_NAMESPACE=1 B=$BUILD unshare --mount "$TOP/tests/mount/${0##*/}"
	exit
fi
user=(env)
if [ "$(id -u)" = 0 ]; then
	# udev opens /dev/fuse to everyone. A container has no udev, so this namespace gets its own node.
	mkdir dev
	mount -t tmpfs -o dev tmpfs dev
	cp -a /dev/fuse dev/
	chmod 666 dev/fuse
	mount --bind dev/fuse /dev/fuse
	chown 65534 .
	user=(as_nobody)
fi
need_fuse

"${user[@]}" bash -eu <<'END'
famfs mkfs -q -s 64M pool
mkdir a
famfs mount pool a
echo mine >a/file
famfs cp a/file a/copy
[ "$(famfs run -- cat a/copy)" = mine ]
famfs mount -o remount,nocto a
[ "$(cat a/file)" = mine ]
famfs fsck a
famfs umount a
[ ! -e a/file ]
[ "$(famfs cat pool:/copy)" = mine ]
END
