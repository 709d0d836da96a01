# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Links, special files, attributes, holes and fcntl's locks, within each host.
. tests/vm/lib.sh

fresh_pool
if turn 0; then /usr/bin/python3 tests/mount/posix_cases.py /mnt >/tmp/posix || fail "$(tail -n1 /tmp/posix)"; fi

# A store to a hole needs space, and a read does not.
if turn 1; then
	truncate -s 8M /mnt/sparse
	hold hold-rw /mnt/sparse
	fill_pool full --keep-size
	same "$(ask store 0 1)" SIGBUS
	refused 'no space' dd if=/dev/zero of=/mnt/sparse count=1 conv=notrunc
	cmp -n $((8 * MIB)) /mnt/sparse /dev/zero
	rm -r /mnt/full
	eventually nothing_pinned
	same "$(ask store 0 1)" ok
	let_go
fi
leave_pool
