# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# cp -a keeps links, attributes and holes: by way of the pool, and for a user who has only the mount.
. tests/vm/lib.sh
. tests/cli/archive_lib.sh

python3() { /usr/bin/python3 "$@"; }

# Usage: holds DIR NOTE. Host 0 has described the original.
holds() {
	describe_richly "$1" >/tmp/description
	diff /tmp/description "/run/vm/note.$2"
}

[[ $(uname -r) != 6.1.* ]] || skip "this kernel's tmpfs has no attributes for users"
fresh_pool
tree=$(mktemp -d /dev/shm/archive.XXXXXX)/tree
if turn 0; then
	chmod 755 "${tree%/*}"
	rich_tree "$tree"
	describe_richly "$tree" >/run/vm/note.roots
	famfs cp -a "$tree" /mnt
	rm "$tree/device"
	chown -hR 1000:1000 "$tree"
	describe_richly "$tree" >/run/vm/note.users
	mkdir -m 777 /mnt/all
	as_user famfs cp -a "$tree" /mnt/all
fi
if turn 1; then
	holds /mnt/tree roots
	holds /mnt/all/tree users
	famfs cp -a /mnt/tree /mnt/second
	famfs cp -a /mnt/second "$tree"
	holds "$tree" roots
fi
rm -r "${tree%/*}"
leave_pool
