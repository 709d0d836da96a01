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
	famfs fsck "$1/a" >/dev/null
}

head -c 100000 /dev/urandom >data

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
exits 1 'this is a pool' famfs cp data short/b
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

three_devices denied
chmod 666 denied/b
for hidden in a:0 c:2; do
	chmod 666 denied/{a,c}
	chmod 600 "denied/${hidden%:*}"
	exits 1 "denied/${hidden%:*}: Permission denied" as_nobody famfs device remove --lost denied/b "#${hidden#*:}"
done
chmod 600 denied/a
chmod 666 denied/c
exits 1 'denied/a: Permission denied' as_nobody famfs mkfs -f denied/b
is_whole denied

# A copy leaves the original's devices alone, though it can't see that the original is there.
cp -r denied copy
chmod 666 copy/*
as_nobody famfs rm copy/a:/on1
mv denied/a hub
exits 1 'claims to be it too' famfs cat copy/a:/on2
mv hub denied/a
is_whole denied
