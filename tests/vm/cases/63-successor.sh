# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Pages that famfs has mapped serve the kernel's own DAX code afterwards, and famfs after that.
# The kernel's log tells if either has left them in a state that the other does not expect.
. tests/vm/lib.sh

[[ -b $POOL ]] || skip 'needs /dev/pmem'

# More than half of the device, so that the two file systems' files meet.
map_much() {
	local size=$(($(blockdev --getsize64 "$POOL") * 6 / 10 / MIB)) sum
	dd if=/dev/zero of=/mnt/large bs=2M count=$((size / 2)) status=none
	faults=$(use faults /mnt/large)
	fallocate -l 20K /mnt/small
	sum=$(use fill /mnt/small 9)
	same "$(use sum /mnt/small)" "$sum"
}

use_famfs() {
	famfs mkfs -f --coherent "$POOL" >/dev/null
	mount_pool
	map_much
	((faults < $(stat -c %s /mnt/large) / MIB))
	famfs umount /mnt
}

if turn 0; then
	modprobe famfs
	# An aperture of bare frames may outlast the mount.
	[[ $(uname -r) == 6.@(1|12).* ]] || hold hold-aperture "$POOL"
	use_famfs
	mkfs.ext4 -q -F -b 4096 -E nodiscard "$POOL"
	mount -o dax "$POOL" /mnt
	map_much
	umount /mnt
	[[ ! ${HOLDER_PID:-} ]] || let_go
	use_famfs
fi
