# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Each bad pool or set-up gets a clear error, and leaves no mount and no server.
. tests/vm/lib.sh

mount_refused() {
	refused "$1" mount_pool
	! mountpoint -q /mnt || fail "a mount was left behind"
	! server || fail "a server was left behind"
}

# Usage: overwrite SOURCE. The metadata, through whichever way the device can be written.
overwrite() {
	head -c $((4 * MIB)) "$1" | use overwrite "$POOL"
}

if turn 0; then
	overwrite /dev/zero
	mount_refused 'no famfs|not a famfs|mkfs'
	overwrite /dev/urandom
	mount_refused 'no famfs|not a famfs|mkfs'
	if [[ -b $POOL ]]; then
		mkfs.ext4 -q -F -E nodiscard "$POOL" 16M
		refused ext4 famfs mkfs "$POOL"
	fi
	famfs mkfs -f "$POOL" >/dev/null
	refused 'famfs.*-f' famfs mkfs "$POOL"

	mount_pool
	long=$(printf 'n%.0s' {1..256})
	refused 'too long' famfs creat -s 1 "/mnt/$long"
	refused 'too long' touch "/mnt/$long"
	refused 'no space|full' famfs creat -s 3G /mnt/large
	same "$(ls -A /mnt)" ''
	famfs umount /mnt

	rmmod famfs
	mkdir -p /run/modprobe.d
	echo 'install famfs /bin/false' >/run/modprobe.d/famfs.conf
	mount_refused module
	rm /run/modprobe.d/famfs.conf
fi
