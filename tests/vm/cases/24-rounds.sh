# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The kernel's log stays clean through rounds of mkfs, mount, umount and rmmod.
. tests/vm/lib.sh

if turn 0; then
	for round in $(seq "$(by_level 5 20)"); do
		famfs mkfs -f "$POOL" >/dev/null
		mount_pool
		[[ ! -e /mnt/file ]]
		echo "$round" >/mnt/file
		famfs umount /mnt
		rmmod famfs
	done
fi
