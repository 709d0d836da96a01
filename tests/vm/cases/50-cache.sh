# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A program maps a lazy file and gets the origin's bytes, or SIGBUS once that has changed.
. tests/vm/lib.sh

fresh_pool
if turn 0; then
	for name in lazy changed; do
		truncate -s $((9 * MIB + 8)) "/dev/shm/$name"
		use fill "/dev/shm/$name" 11 >/dev/null
		famfs cache add --lazy "/dev/shm/$name" "/mnt/$name"
	done
	tell sum "$(use sum /dev/shm/lazy)"
	hold hold /mnt/lazy
	same "$(ask load $((5 * MIB)))" "$(od -An -tu1 -j $((5 * MIB)) -N1 /dev/shm/lazy | xargs)"
	[[ $(famfs cache status --json /mnt/lazy) =~ \"present\":\ *([0-9]+) ]]
	((BASH_REMATCH[1] > 0 && BASH_REMATCH[1] < MIB))
	same "$(ask sum)" "$(told sum)"
	# With no read-ahead, each of the 2,305 pages would be a fetch.
	fetches=$(famfs log "$POOL" | grep -c ' fetching ')
	echo "reading 9 MiB in order takes $fetches fetches"
	((fetches < 200))
	famfs cache drop /mnt/lazy
	same "$(ask sum)" "$(told sum)"
	let_go
	refused 'not permitted' dd if=/dev/zero of=/mnt/lazy count=1 conv=notrunc

	hold hold /mnt/changed
	first=$(ask load 0)
	echo more >>/dev/shm/changed
	same "$(ask load 0) $(ask load $((8 * MIB))) $(ask read $((8 * MIB)))" "$first SIGBUS ESTALE"
	let_go
	rm /dev/shm/{lazy,changed}
fi
# This host has never had the origin.
if turn 1; then
	famfs logplay /mnt
	same "$(use sum /mnt/lazy)" "$(told sum)"
fi
leave_pool
