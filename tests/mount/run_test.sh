#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# famfs run: what goes straight to the pool, what goes to the kernel, and that both agree.
. "$(dirname "$0")/../cli/lib.sh"
need fio python3 sqlite3
two_hosts 6G

famfs creat -s 64M a/fio
job=(--name=job --size=64M --bs=4k --rw=randwrite --ioengine=psync --verify=crc32c
	--verify_state_save=0 --fallocate=none --output=fio.out)
exits 0 'straight from the pool' famfs run -v -- fio "${job[@]}" --filename=a/fio
famfs logplay b
fio "${job[@]}" --filename=b/fio --verify_only

famfs run -- "$TOP/tests/mount/workloads" write a tar sqlite
famfs logplay b
"$TOP/tests/mount/workloads" check b tar sqlite
famfs run -- "$TOP/tests/mount/workloads" check b tar sqlite

echo 0 >a/counter
famfs run -- "$TOP/tests/mount/workloads" count a/counter 100 &
"$TOP/tests/mount/workloads" count b/counter 100
wait $!
same "$(flock a/counter cat a/counter)" 200

exits 0 'goes to the kernel: it makes the file longer' famfs run -v -- dd if=a/counter of=a/new
exits 7 '^$' famfs run sh -c 'exit 7'
exits 127 'no such' famfs run -- no-such-program

famfs creat -r -S 1 -s 20M -N 3 -B 4 a/striped
famfs creat --no-zero -s 4G a/huge
famfs cp pool:/striped striped
SERVER=$(server_of a) famfs run -- python3 "$TOP/tests/mount/run_cases.py"
clean
