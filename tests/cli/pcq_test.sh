#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# pcq between two hosts, with each of its flags.
. "$(dirname "$0")/lib.sh"
new_pool 64M

exits 2 'needs -b' famfs pcq -C pool:/q
famfs pcq --create --bsize 100 --nbuckets 7 pool:/q
same "$(famfs ls pool:/)" $'q\nq.consumer'
exits 1 exists famfs pcq -C -b 1K -n 4 pool:/q

on b famfs pcq --consumer --seed 3 --nmessages 20000 --statusfile taken pool:/q &
famfs pcq --producer -S 3 -N 20000 -f put pool:/q
wait $!
same "$(cat put taken)" $'20000\n20000'

# A full queue holds the producer back, and a new consumer goes on where the last one stopped.
exits 0 '^7 sent' famfs pcq -p -S 3 --time 1 --status 0.1 pool:/q
exits 0 '7 buckets of 100 bytes; 7 messages queued, 20007 ever' famfs pcq --info pool:/q
exits 0 ' 2 received' on c famfs pcq -c -N 2 pool:/q
exits 1 "message 20002 is not the seed's" famfs pcq --drain -S 4 -f taken pool:/q
same "$(cat taken)" -5

famfs pcq -p -N 7 pool:/q >/dev/null
printf X | dd of=pool bs=1 conv=notrunc status=none \
	seek=$(($(famfs getmap --json pool:/q | jq '.[0].extents[0].offset') + 4096))
exits 1 'wrong checksum' famfs pcq -d -f taken pool:/q
same "$(cat taken)" -1

famfs pcq -c -s 0.01 pool:/q >running &
eventually test -s running
exits 1 'has a consumer' on b famfs pcq -d pool:/q
kill $!
wait $!

famfs pcq --setperm p pool:/q
exits 1 "consumer's file is read-only" famfs pcq -d pool:/q
famfs pcq -p -N 1 pool:/q >/dev/null
famfs pcq --setperm c pool:/q
exits 1 "producer's file is read-only" famfs pcq -p -N 1 pool:/q
famfs pcq --setperm n pool:/q
exits 1 read-only famfs pcq -d pool:/q
famfs pcq --setperm b pool:/q
exits 0 '^3 sent, 3 received, 0 errors' famfs pcq -p -c -N 3 pool:/q

famfs creat -s 8K pool:/plain pool:/plain.consumer
exits 1 'not a queue' famfs pcq -i pool:/plain
