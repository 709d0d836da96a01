# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Processes that share files, some of them under famfs run, find what they find on tmpfs. Both
# hosts do so at once, and each then reads what the other has left.
. tests/vm/lib.sh

sums() {
	(cd "$1" && find . -type f -exec cksum {} + | sort)
}

fresh_pool
mkdir "/mnt/$HOST" /dev/shm/reference
differential "/mnt/$HOST" /dev/shm/reference $((${SEED:-1} + HOST)) "$(by_level 1500 100000)"
tell "sums$HOST" "$(sums /dev/shm/reference)"
rm -r /dev/shm/reference
turn
famfs logplay /mnt
same "$(sums "/mnt/$((1 - HOST))")" "$(told "sums$((1 - HOST))")"
eventually nothing_pinned
leave_pool
