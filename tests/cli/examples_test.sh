#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The library's examples do what they say, across hosts.
. "$(dirname "$0")/lib.sh"
PATH=$BUILD/examples:$PATH

has_joined() {
	famfs hosts pool | grep "joined .* $1" >/dev/null
}

new_pool 32M
head -c 5000001 /dev/urandom >model
on waiter await pool model >size &
eventually has_joined waiter
share pool empty /dev/null
share pool model model
wait $!
same "$(cat size)" 5000001
same "$(on b await pool empty)" 0

on b share pool model | cmp - model
same "$(on b share pool empty)" ''
exits 1 'no such file' share pool missing
exits 1 'no famfs' await model name
clean
