# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# The fio job that famfs is known by, on files from famfs creat; the other host verifies.
. tests/vm/lib.sh

size=$(by_level 4 64)
job=(--name=job --directory=/mnt --nrfiles=10 --bs=2M --readwrite=write --fallocate=none
	--create_on_open=0 "--size=$((10 * size))M" --verify=xxhash --verify_state_save=0
	--thread --output=/tmp/fio)

fresh_pool
if turn 0; then
	files=()
	for i in {0..9}; do files+=(-M "/mnt/job.0.$i,${size}M"); done
	famfs creat "${files[@]}"
	before=$(stat -c %i /mnt/job.*)
	fio "${job[@]}" --ioengine=psync
	fio "${job[@]}" --ioengine=io_uring --direct=1
	same "$(stat -c %i /mnt/job.*)" "$before"
fi
if turn 1; then
	famfs logplay /mnt
	fio "${job[@]}" --ioengine=psync --verify_only
fi
leave_pool
