#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A device that this process merely can't open is not taken for one that is gone.
# shellcheck source=tests/cli/lib.sh
. "$(dirname "$0")/lib.sh"
need_root 'to be a user who lacks access'

# The leak check needs descriptors too.
with_descriptors() { # COUNT COMMAND...
	ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 prlimit --nofile="$1" "${@:2}"
}

three_devices() { # DIR
	mkdir "$1"
	famfs mkfs -q -s 32M "$1"/{a,b,c}
	for i in 0 1 2; do famfs cp --device $i data "$1/a:/on$i"; done
}

is_whole() { # DIR
	for i in 0 1 2; do famfs cat "$1/a:/on$i" | cmp - data; done
	exits 0 clean famfs fsck "$1/a"
}

head -c 100000 /dev/urandom >data
new_pool 32M
famfs cp data pool:/data

three_devices short
for count in {4..20}; do
	for number in 0 2; do
		exits 1 'open files|not missing' with_descriptors "$count" famfs device remove --lost short/b "#$number"
	done
	# What is acknowledged is in the mirror too, or fsck would say so.
	with_descriptors "$count" famfs mkdir "short/a:/$count" 2>/dev/null || true
	is_whole short
done
famfs ls short/a:/20

# In use, whether or not its hub can be found.
mkfifo input
famfs cp /dev/stdin short/a:/slow <input &
exec {input}>input
head -c 1M /dev/zero >&$input
for count in {4..20}; do
	exits 1 'open files|is using' with_descriptors "$count" famfs mkfs -f short/b
done
mv short/a hub
exits 1 'is using' famfs mkfs -f short/b
exits 1 'is using' famfs device remove --lost short/b '#0'
exits 1 'this is a pool' famfs cp pool:/data short/b
mv hub short/a
exec {input}>&-
wait $!
is_whole short

# With the hub really gone, the mirror is not passed over.
rm short/a
for count in {4..7}; do
	exits 1 'open files' with_descriptors "$count" famfs device remove --lost short/c '#0'
done
famfs device remove --lost short/c '#0' >/dev/null
famfs cat short/c:/on1 | cmp - data

# Where it was added, and after its folder has moved.
three_devices first
for dir in first denied; do
	[ -d $dir ] || mv first $dir
	for hidden in c:2 a:0; do
		chmod 666 $dir/*
		chmod 600 "$dir/${hidden%:*}"
		exits 1 "$dir/${hidden%:*}: Permission denied" \
			as_nobody famfs device remove --lost $dir/b "#${hidden#*:}"
	done
	exits 1 "$dir/a: Permission denied" as_nobody famfs mkfs -f $dir/b
done
chmod 666 denied/* pool
chmod 711 denied
exits 1 'Permission denied' as_nobody famfs device remove --lost denied/a '#2'
chmod 777 denied
chmod 600 denied/a
exits 1 'Permission denied' as_nobody famfs cp pool:/data denied/a
is_whole denied

# The hub's copy of the log is damaged, and the mirror is whole.
three_devices mirrored
famfs mkdir mirrored/a:/a-name-in-the-log
for i in {1..20}; do famfs mkdir "mirrored/a:/$i"; done
at=$(grep -abo a-name-in-the-log mirrored/a | cut -d: -f1)
printf X | dd of=mirrored/a bs=1 seek="$at" conv=notrunc status=none
exits 4 "one copy of the log" famfs fsck mirrored/a
chmod 666 mirrored/{a,c}
exits 8 'mirrored/b: Permission denied' as_nobody famfs fsck --repair mirrored/a
exits 1 ' 0 lost' famfs fsck --repair mirrored/a
famfs ls mirrored/a:/a-name-in-the-log
is_whole mirrored

# A copy leaves the original's devices alone, though it can't see that the original is there.
three_devices original
cp -r original copy
chmod 666 copy/* original/{b,c}
as_nobody famfs rm copy/a:/on1
mv original/a hub
exits 1 'claims to be it too' famfs cat copy/a:/on2
rm copy/c
exits 1 'original/c: it may belong' famfs cat copy/a:/on2
mv hub original/a
is_whole original
