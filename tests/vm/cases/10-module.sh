# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The module by its ioctls alone: refusals, promises, and a server gone mad.
. tests/vm/lib.sh

modprobe famfs
if turn 0; then
	expect-log 'famfs: a mount needs its server' 'famfs: fd is not'
	refusals "$POOL" /mnt
	mapping "$POOL" /mnt
	# The VFS says so when a stale dentry meets a directory that has moved above it.
	expect-log 'would have caused loop' 'd_splice_alias: .* suppressed'
	for seed in $(seq "$(by_level 1 10)"); do
		fuzz "$POOL" /mnt "$seed" "$(by_level 8000 100000)"
	done
fi
rmmod famfs
