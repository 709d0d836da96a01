# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Small files are packed, odd names survive, and a large file still gets huge faults.
. tests/vm/lib.sh

count=10000
deep=$(printf 'directory/%.0s' {1..100})

fresh_pool
if turn 0; then
	mkdir -p /dev/shm/source/small "/dev/shm/source/odd/$deep"
	head -c $((count * 4096)) /dev/urandom | split -b 4096 -a 4 - /dev/shm/source/small/
	echo deep >"/dev/shm/source/odd/${deep}file"
	echo newline >/dev/shm/source/odd/$'two\nlines'
	echo bytes >/dev/shm/source/odd/$'\xff\xfe'
	: >/dev/shm/source/odd/empty
	before=$(figure used)
	famfs cp -r /dev/shm/source "$POOL:/source"
	taken=$(($(figure used) - before))
	echo "$count files of 4 KiB take $taken bytes"
	((taken * 10 < count * 4096 * 12))
	famfs cp -r /dev/shm/source/odd /mnt/odd
	diff -r /dev/shm/source/odd /mnt/source/odd
	famfs creat -s 512M /mnt/large
	rm -r /dev/shm/source
fi
if turn 1; then
	famfs logplay /mnt
	diff -r /mnt/odd /mnt/source/odd
	same "$(find /mnt/source/small -type f | wc -l)" "$count"
	faults=$(use faults /mnt/large)
	echo "touching 512 MiB takes $faults faults"
	((faults >= 256 && faults <= 270))
fi
leave_pool
