# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A machine check from QEMU, after which the kernel takes a pmem page out of its own map.
# A module loaded later must find that out before it copies; no flush does on a coherent pool.
. tests/vm/lib.sh

expect-log 'Memory failure' 'Hardware Error' 'Disabling lock debugging due to kernel taint'
spot=$((4 * MIB))

fresh_pool --coherent
if turn 0; then
	# Far from what later cases use, as the page stays lost.
	famfs creat -s 1900M --no-zero /mnt/filler
	famfs creat -s 8M /mnt/victim
	hold hold-rw /mnt/victim
	same "$(ask load $spot)" 0
	machine-check "$(physical $spot /mnt/victim)"
	eventually faults $spot
	same "$(ask read $spot) $(ask write $spot) $(ask read 0)" 'EIO EIO ok'
	let_go
fi
if turn 0 && [[ -b $POOL ]]; then
	for use in "write $((spot + 1))" "read $spot" "sendfile $spot"; do
		famfs umount /mnt
		rmmod famfs
		mount_pool
		hold hold-rw /mnt/victim
		same "$(ask "$use") $(ask read 0)" 'EIO ok'
		let_go
	done
fi
if turn 1; then echo on >/mnt/after; fi
if turn 0; then same "$(cat /mnt/after)" on; fi
leave_pool
