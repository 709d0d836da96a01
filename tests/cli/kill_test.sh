#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# kill -9 in the middle of cp leaves whole files or none, and loses no space.
. "$(dirname "$0")/lib.sh"
new_pool 512M

# A copy from a pipe is sure to be in its middle.
echo old | famfs cp /dev/stdin pool:/file
mkfifo pipe
famfs cp pipe pool:/file &
exec 3>pipe
head -c 20M /dev/urandom >&3
same "$(on b famfs cat pool:/file)" old
[ "$(on b df_of pinned)" -gt 0 ]
exits 0 'a pins .*being filled' famfs hosts pool
kill -9 $!
wait $! 2>/dev/null || true
exec 3>&-
same "$(famfs cat pool:/file)" old
eventually df_is pinned 0
clean

mkdir tree
head -c 64M /dev/urandom >tree/large
head -c 12M /dev/urandom | split -b 6000 -a 3 - tree/
killed=0
for delay in 0.005 0.01 0.015 0.02 0.03 0.04 0.06 0.08 0.12 0.2; do
	famfs cp -r tree pool:/ &
	sleep $delay
	kill -9 $! 2>/dev/null || true
	wait $! 2>/dev/null || killed=$((killed + 1))
	clean
	famfs mkdir -p pool:/tree
	on b famfs cp -r pool:/tree out
	diff -r tree out | { ! grep -v '^Only in tree'; } || [ "${PIPESTATUS[1]}" = 0 ]
	rm -r out
	famfs rm -r pool:/tree
done
echo "$killed of 10 copies were cut short"
eventually df_is pinned 0
