# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Under load on both guests a pool grows, gains a device and loses its first. No call fails.
. tests/vm/lib.sh

first=${devices[HOST]} second=${devices[1 - HOST]}
POOL=$first

if turn 0; then
	famfs mkfs -q -f -k "${devices[@]}"
	famfs mkfs -q -s 128M "$first"
fi
turn
# Host 1 opens files with no word to its server, so they move while it has them mapped.
mount_pool -o "rw,$( ((HOST)) && echo nocto || echo cto)"
if turn 0; then
	famfs creat -s 8M /mnt/old
	tell sum "$(use fill /mnt/old 1)"
	famfs cp /bin/bash /mnt/bash
	head -c 9M /dev/urandom >/dev/shm/origin
	famfs cache add --lazy /dev/shm/origin /mnt/lazy
	cmp -n 4096 /mnt/lazy /dev/shm/origin
fi
turn
famfs logplay /mnt
if ((HOST)); then
	hold hold /mnt/old
	same "$(ask sum)" "$(told sum)"
fi
in_rounds steady "/mnt/host$HOST" /run/vm/replaced 0.5 /mnt/bash /bin/bash &
load=$!

if turn 0; then
	famfs grow /mnt >/dev/null
	famfs creat --no-zero -s 256M /mnt/large
fi
if turn 1; then
	famfs logplay /mnt
	printf end | dd of=/mnt/large bs=1M seek=255 conv=notrunc status=none
fi
if turn 0; then
	same "$(dd if=/mnt/large bs=3 skip=$((255 * MIB)) iflag=skip_bytes count=1 status=none)" end
	rm /mnt/large
	famfs device add /mnt "$second"
	famfs device remove -t 300 /mnt "$first" 2>/tmp/removal || fail "$(cat /tmp/removal)"
	: >/run/vm/replaced
fi
turn
wait "$load"
same "$(hub)" "$second"

# Nothing refers to the first device any more.
if turn 0; then
	famfs mkfs -q "$first"
	famfs creat -s 64M "$first:/zeros"
	# What had been fetched has moved too.
	cmp /mnt/lazy /dev/shm/origin
	rm /dev/shm/origin
fi
turn
unbind "$first"
if ((HOST)); then
	same "$(ask sum)" "$(told sum)"
	let_go
	kill_server
else
	kill_keeper_and_server
	famfs logplay /mnt
fi
same "$(use sum /mnt/old)" "$(told sum)"
echo "$HOST" >"/mnt/after$HOST"
turn
famfs logplay /mnt
same "$(cat /mnt/after?)" $'0\n1'
bind_again "$first"
POOL=$second
leave_pool
