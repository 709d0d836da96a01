#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# kill -9 in the middle of cp leaves whole files or none, and loses no space.
. "$(dirname "$0")/lib.sh"
new_pool 512M

kill_lands() { # PID
	local status=0
	kill -9 "$1"
	wait "$1" 2>/dev/null || status=$?
	same $status 137
}

# A copy from a pipe is sure to be in its middle.
echo old | famfs cp /dev/stdin pool:/file
mkfifo pipe
famfs cp pipe pool:/file &
exec 3>pipe
head -c 20M /dev/urandom >&3
same "$(on b famfs cat pool:/file)" old
[ "$(on b df_of pinned)" -gt 0 ]
exits 0 'a pins .*being filled' famfs hosts pool
kill_lands $!
exec 3>&-
same "$(famfs cat pool:/file)" old
eventually df_is pinned 0
clean

mkdir tree
head -c 64M /dev/urandom >tree/large
# The copy names each file that it has made, and stops when the pipe is full. With long
# names a pipe and its buffers hold fewer than 400 of them, so it never gets to the end.
head -c 12M /dev/urandom | split -b 6000 -a 3 - "tree/$(printf 'n%.0s' {1..200})"
for files in 1 100 250 500 900 1300; do
	famfs cp -r -v -t 4 tree pool:/ >pipe &
	exec 3<pipe
	head -n $files <&3 >/dev/null
	kill_lands $!
	exec 3<&-
	copied=$(famfs ls pool:/tree | wc -l)
	((files <= copied))
	clean
	on b famfs cp -r pool:/tree out
	diff -r tree out | { ! grep -v '^Only in tree'; } || [ "${PIPESTATUS[1]}" = 0 ]
	rm -r out
	famfs rm -r pool:/tree
done
eventually df_is pinned 0
