#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# grow, device and defrag, and each way in which a device can be the wrong one.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"

listed() { famfs device list --json "${2:-pool}" | jq -c "map($1)"; }
devices_of() { famfs getmap --json "$1" | jq -c '[.[0].extents[].device] | unique'; }

# refused PATTERN COMMAND...: and the files and devices stay as they are.
refused() {
	local before
	before=$(state)
	exits 1 "$@"
	same "$(state)" "$before"
}
state() {
	famfs device list --json pool
	famfs ls pool:/
	cksum other ext text
}

head -c 9000001 /dev/urandom >data
new_pool 32M
famfs cp data pool:/first
exits 0 'grown from 32.0 MiB to 48.0 MiB' famfs grow -s 48M pool
truncate -s 56M pool
exits 0 'to 56.0 MiB' famfs grow pool
exits 0 'stays at' famfs grow pool

# Any member names the pool.
famfs device add -s 40M pool second
same "$(listed '[.number, .size, .role]' second)" '[[0,58720256,"hub"],[1,41943040,"mirror"]]'
famfs cp --stripe data second:/striped
famfs cp --device second data pool:/on-second
famfs creat --device 0 -s 3M pool:/on-first
same "$(devices_of pool:/striped) $(devices_of pool:/on-second) $(devices_of pool:/on-first)" \
	'[0,1] [1] [0]'
on b famfs cat second:/striped | cmp - data
exits 2 'not both' famfs cp --stripe -N 2 data pool:/x

famfs mkfs -q -s 32M other
truncate -s 32M ext small
mkfs.ext4 -q ext
truncate -s 1M small
echo words >text
refused 'nowhere.*No such file' famfs device add pool nowhere
refused '/dev/dax99.9: no such device' famfs device add -s 32M pool /dev/dax99.9
refused 'other.*-f' famfs device add pool other
refused 'ext.*ext4' famfs device add pool ext
refused 'small.*too small' famfs device add pool small
refused 'second.*already' famfs device add -f pool second
refused 'other.*no device of this pool' famfs device remove pool other
refused 'other is no device of this pool' famfs cp --device other data pool:/x
refused "can't shrink" famfs grow -s 33M second
refused 'not missing' famfs device remove --lost pool second
refused 'second' famfs mkfs second

# Missing, shrunken or another's: only its files fail, and all is well once it is back.
mkdir away
mv second away/elsewhere
for wrong in missing shrunken foreign; do
	case $wrong in
	shrunken) head -c 36M away/elsewhere >second ;;
	foreign) cp other second ;;
	esac
	exits 1 "device #1 is missing.*$T/second" famfs cat pool:/on-second
	same "$(listed .state)" '["active","missing"]'
	same "$(famfs status --json pool | jq -c .devices)" "$(listed .)"
	famfs cat pool:/first | cmp - data
	famfs cp data pool:/meanwhile
	exits 4 'on-second.*device #1' famfs fsck pool
	exits 1 'second.*--lost' famfs device remove pool '#1'
	FAMFS_DEVICES=away/elsewhere famfs cat pool:/on-second | cmp - data
	FAMFS_DEVICES=other exits 1 'other is no device' famfs ls pool:/
done
# It is found under another name, but a backup does not pass for it.
cp away/elsewhere backup
exits 1 'device #1 is missing' famfs cat pool:/on-second
mv away/elsewhere renamed
famfs cat pool:/on-second | cmp - data
mv renamed second
rm backup
famfs fsck --repair pool >/dev/null || [ $? = 1 ]
clean

# A stray write to the start of any device takes both its rosters too.
for hit in pool second; do
	for page in 0 64; do dd if=/dev/zero of=$hit bs=4k seek=$page count=1 conv=notrunc status=none; done
	exits 1 'repaired' famfs fsck --repair $hit
	famfs cat $hit:/striped | cmp - data
	clean
done

# A copy of all the files is another pool, and does not reach for the originals.
mkdir copy
cp pool second copy/
famfs rm copy/pool:/striped
famfs cp --device 1 text copy/pool:/on-second
famfs cat pool:/on-second | cmp - data

refused 'No space left' famfs device remove pool pool
famfs rm pool:/meanwhile pool:/on-first
famfs device remove pool pool
exits 1 "removed from its pool.*$T/second" famfs ls pool:/
for name in first striped on-second; do famfs cat second:/$name | cmp - data; done
exits 1 'no device' famfs device remove second second
famfs mkfs -q pool
same "$(famfs defrag --json second | jq .scattered)" 0

famfs mkfs -q -s 32M many{1..16}
same "$(listed .state many16 | jq length)" 16
exits 1 'limit of 16' famfs device add -s 32M many3 one-more
[ ! -e one-more ]
exits 1 'ext' famfs mkfs -s 32M fresh ext
[ ! -e fresh ]
