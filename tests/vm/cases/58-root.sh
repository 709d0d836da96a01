# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A system goes in with rsync, and the other host runs it: under chroot, and below an overlay.
# $SYSTEM may name a tar file of a real one.
. tests/vm/lib.sh
. tests/cli/archive_lib.sh

python3() { /usr/bin/python3 "$@"; }

[[ $(uname -r) != 6.1.* ]] || skip "this kernel's tmpfs has no attributes for users"
fresh_pool
work=$(mktemp -d /dev/shm/root.XXXXXX)
cd "$work"
mkdir system upper scratch merged
if [[ ${SYSTEM:-} ]]; then
	tar -xf "$SYSTEM" -C system
else
	mkdir system/bin
	cp -p /bin/busybox system/bin/
	for name in sh cat mv rm; do ln system/bin/busybox system/bin/$name; done
fi
# Both need the same original.
if turn 0; then
	rich_tree system/rich
	rm system/rich/socket
	tar -cS --format=posix --xattrs --xattrs-include='*' -f /run/vm/rich.tar -C system rich
	rsync -aHAXS system /mnt
fi
if turn 1; then
	tar -x --xattrs --xattrs-include='*' -f /run/vm/rich.tar -C system
	same "$(rsync -aHAXSnci --delete --omit-dir-times system /mnt)" ''
	(($(stat -c %b /mnt/system/rich/sparse) < 512))
	same "$(chroot /mnt/system /bin/sh -c 'cat /rich/symlink >/copy; echo ran')" ran
	cmp system/rich/small /mnt/system/copy

	mount -t overlay -o lowerdir=/mnt/system,upperdir=upper,workdir=scratch overlay merged
	chroot merged /bin/sh -ec 'echo more >>/rich/small; mv /rich/large /rich/sparse /; rm -r /rich/dir'
	cmp merged/rich/small <(cat system/rich/small && echo more)
	cmp merged/large system/rich/large
	cmp -n $((8 * MIB)) merged/sparse system/rich/sparse
	python3 -c 'import os, sys
a, b = ({name: os.getxattr(at, name) for name in os.listxattr(at)} for at in sys.argv[1:])
assert a == b and len(a) == 3, (a, b)' merged/large system/rich/large
	[[ ! -e merged/rich/dir ]]
	umount merged
	same "$(rsync -aHAXSnci --delete system/rich /mnt/system)" ''
fi
cd /
rm -r "$work"
leave_pool
