# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The module by its ioctls alone: what it refuses, and what it promises.
. tests/vm/lib.sh

modprobe famfs
if turn 0; then
	expect-log 'famfs: a mount needs its server' 'famfs: fd is not'
	refusals "$POOL" /mnt
	mapping "$POOL" /mnt
fi
rmmod famfs
