#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The flags of upstream famfs's scripts that need no mount. tests/mount has the others.
. "$(dirname "$0")/lib.sh"

field() { # PATH FILTER
	famfs ls -d --json "pool:$1" | jq -c ".[0] | $2"
}

mkfs.famfs --force --loglen 4m -s 512M pool >/dev/null

famfs creat -r -S 42 -s 1M pool:/seeded
same "$(famfs cat pool:/seeded | sha256sum)" \
	'57d6125954b6b9501f562cd97e799e6ebe72a88c62b74ad00ccb9044e42248be  -'
famfs creat --randomize --seed $((42 + (1 << 32))) --size 18 pool:/tail
same "$(famfs cat pool:/tail | od -An -v -tx1 | tr -d ' \n')" 985f52e27afb0c3df88c822b402249e5d578
exits 0 verified famfs verify -f pool:/seeded -S 42
same "$(famfs verify --quiet --filename pool:/tail --seed 42)" ''
exits 1 'offset 0' famfs verify -f pool:/seeded -S 43
famfs cp pool:/seeded changed
printf X | dd of=changed bs=1 seek=70001 conv=notrunc status=none
famfs cp changed pool:/
exits 1 'offset 70001' famfs verify -f pool:/changed -S 42

famfs creat -s 1M pool:/seeded
famfs verify -q -f pool:/seeded -S 42
exits 1 'another size' famfs creat -s 2M pool:/seeded
famfs creat -r -S 7 -s 1M pool:/changed
famfs verify -q -f pool:/changed -S 7

famfs creat -t 2 -M pool:/m1,3m,1 --multi pool:/m,2,4097,2 -M pool:/m3,10
famfs verify -q --threadct 2 -m pool:/m1,1 --multi pool:/m,2,2
exits 1 'm1: wrong' famfs verify -m pool:/m1,2 -m pool:/m,2,2
famfs cat pool:/m3 | cmp - <(head -c 10 /dev/zero)

famfs creat -s 1 -m 600 -u 11 -g 12 pool:/owned
same "$(field /owned '[.mode, .uid, .gid]')" "[$((0600)),11,12]"
famfs mkdir --parents --mode 0700 --uid 13 --gid 14 pool:/p/q
same "$(field /p/q '[.mode, .uid, .gid]')" "[$((0700)),13,14]"
famfs cp --recursive --threadct 2 -m 640 -u 15 -g 16 changed pool:/p/
same "$(field /p/changed '[.mode, .uid, .gid]')" "[$((0640)),15,16]"

famfs cp -c changed pool:/compared
famfs cp --compare changed pool:/compared
exits 1 'differs.*offset 70001' famfs cp -c changed pool:/seeded
famfs verify -q -f pool:/seeded -S 42

# Interleaving: chunks go to the strips in turn, and the strips lie in different buckets.
buckets_of() {
	famfs getmap --json "pool:$1" | jq -c '[.[0].extents[] | .offset / 67108864 | floor]'
}
famfs creat -r -S 5 -s 25000001 -N 3 -B 8 -C 4m pool:/striped
famfs verify -q -f pool:/striped -S 5
same "$(buckets_of /striped | jq -c '[(.[:3] | unique | length), .[:3] == .[3:6]]')" '[3,true]'
famfs cp --nstrips 4 --nbuckets 8 --chunksize 2m pool:/striped pool:/restriped
famfs verify -q -f pool:/restriped -S 5
same "$(buckets_of /restriped | jq 'unique | length')" 4
famfs chkread pool:/restriped pool:/tail >/dev/null
exits 2 'power of two' famfs creat -s 9M -N 2 -B 2 -C 3m pool:/bad
exits 2 buckets famfs creat -s 9M -N 3 -B 2 pool:/bad

famfs fsck -m -r -f -v pool >report
for line in UUID 'Log use' Capacity 'Sum of file sizes' 'Allocated space' 'Free space' \
	'Space amplification' Counts; do
	grep -q "^$line " report
done
exits 0 'Capacity .* MiB' famfs fsck --human pool
same "$(famfs fsck -h --nbuckets 8 pool | grep -c '^Bucket')" 8
same "$(famfs fsck -B 8 --json pool | jq '[.buckets[].used] | add')" \
	"$(famfs ls -R --json pool:/ | jq '[.[].space] | add')"

same "$(famfs getmap -q pool:/seeded)" ''
exits 1 '^$' famfs getmap --quiet changed
famfs mkmeta pool
famfs flush pool:/seeded
