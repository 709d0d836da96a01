# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A killed copy leaves nothing, and no file shows an earlier file system's bytes.
. tests/vm/lib.sh

copying() {
	(($(figure used) > before + 64 * MIB))
}

fresh_pool
if turn 0; then
	famfs creat -s 128M /mnt/earlier
	use fill /mnt/earlier 7 >/dev/null
fi
leave_pool

fresh_pool
if turn 0; then
	# Not even a draft, before it has been written or named.
	exec {draft}<>/mnt/$'\001famfs-draft\001'@$((128 * MIB)),0,0,0
	same "$(stat -Lc %s "/dev/fd/$draft") $(use sum "/dev/fd/$draft")" "$((128 * MIB)) 0000000000000000"
	exec {draft}>&-
	eventually nothing_pinned
	famfs creat -s 128M /mnt/new
	head -c 100 /dev/zero >/mnt/short
	truncate -s 3M /mnt/short
	same "$(use sum /mnt/new) $(use sum /mnt/short)" '0000000000000000 0000000000000000'

	before=$(figure used)
	# Only an interleaved copy of a hole takes space.
	truncate -s 1500M /dev/shm/source
	for target in /mnt/copy "$POOL:/copy"; do
		famfs cp -N 1 -B 1 /dev/shm/source "$target" &
		until copying; do kill -0 $!; done
		kill -9 $!
		wait $! 2>/dev/null && fail "the copy ended before it was killed"
		famfs logplay /mnt
		same "$(cd /mnt && echo *)" 'new short'
		eventually nothing_pinned
	done
	rm /dev/shm/source
fi
leave_pool
