# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# No open, listing or change acts on an old tree; and a stopped server pins only what is open.
. tests/vm/lib.sh

fresh_pool
if turn 0; then
	mkdir /mnt/tree
	famfs creat -s 4096 /mnt/signal
fi
turn
rm -rf /tmp/reference
mkdir /tmp/reference
hand_over "$HOST" /mnt/tree /tmp/reference /mnt/signal "$(by_level 300 20000)" >/dev/null

if turn 0; then
	for name in held other; do
		famfs creat -s 16M /mnt/$name
		use fill /mnt/$name 3 >/dev/null
	done
	mkdir -p /mnt/before/here /mnt/outer/inner
fi
if turn 1; then
	cmp /mnt/held /mnt/other
	hold hold /mnt/held
	sum=$(ask sum)
	exec {here}</mnt/before/here
	kill -STOP "$(server)"
fi
if turn 0; then
	rm /mnt/held /mnt/other
	mv /mnt/before /mnt/after
	same "$(figure pinned)" $((16 * MIB))
	famfs creat -s 64M /mnt/refill
fi
if turn 1; then
	kill -CONT "$(server)"
	same "$(ask sum)" "$sum"
	let_go
	has_moved() { [[ $(readlink "/proc/self/fd/$here") == /mnt/after/here ]]; }
	eventually has_moved
	exec {here}<&-
fi

# A directory and its parent change places under a process that is inside.
if turn 1; then
	cd /mnt/outer/inner || exit
fi
if turn 0; then
	mv /mnt/outer/inner /mnt/inner
	mv /mnt/outer /mnt/inner/outer
fi
if turn 1; then
	test -d outer
	cd "$OLDPWD" || exit
fi
leave_pool
