# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Host 1 is mounted first, and sees what host 0 copies in, by every way of reading.
. tests/vm/lib.sh

tree=$(by_level /usr/include/linux/netfilter /usr/include)

if turn 0; then famfs mkfs -f "$POOL" >/dev/null; fi
turn
mount_pool
same "$(findmnt -no SOURCE,FSTYPE /mnt | xargs)" "$POOL famfs"
same "$(findmnt -no OPTIONS /mnt | cut -d, -f1-3)" "$( ((HOST)) && echo ro || echo rw),nosuid,nodev"

if turn 0; then
	famfs cp -r "$tree" /mnt/tree
	truncate -s "$(by_level 64M 512M)" /dev/shm/large
	tell sum "$(use fill /dev/shm/large 1)"
	famfs cp /dev/shm/large /mnt/large
	famfs creat -s 2M /mnt/slate
	rm /dev/shm/large
fi
listed() {
	[[ $(ls /mnt) == *slate* ]]
}
if turn 1; then
	# Listing never catches up with the log: the server must follow it by itself.
	eventually listed
	diff -r --no-dereference "$tree" /mnt/tree
	same "$(use sum /mnt/large)" "$(told sum)"
	same "$(df --output=size -B1 /mnt | tail -n 1 | xargs)" "$(figure size)"
	refused read-only touch /mnt/new
	hold hold /mnt/slate
	same "$(ask load 4097)" 0
fi
if turn 0; then
	hold hold-rw /mnt/slate
	same "$(ask store 4097 42)" ok
fi
turn
same "$(ask load 4097)" 42
let_go
leave_pool
