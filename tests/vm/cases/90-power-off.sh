# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The host that formatted loses power in mid-copy. The other goes on, with no eviction.
. tests/vm/lib.sh

copying() {
	(($(figure used) > 512 * MIB))
}

fresh_pool
if turn 0; then
	echo kept >/mnt/kept
	# Only an interleaved copy of a hole takes space.
	truncate -s 1200M /dev/shm/source
	famfs cp -N 1 -B 1 /dev/shm/source /mnt/copy &
	until copying; do kill -0 $!; done
	power-off
fi
turn
same "$(cat /mnt/kept)" kept
[[ ! -e /mnt/copy ]]
free=$(figure free)
for _ in 1 2 3 4; do
	famfs creat -s $((free * 2 / 3)) /mnt/own
	rm /mnt/own
done
echo "wrote $((4 * (free * 2 / 3) / MIB)) MiB through $((free / MIB)) MiB of free space"
famfs umount /mnt
famfs fsck "$POOL" >/dev/null
