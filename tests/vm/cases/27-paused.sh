# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# QEMU pauses a guest that is committing, again and again, and the other goes on.
. tests/vm/lib.sh

have_qemu() { # stop|cont
	echo "$1" >/run/vm/pause.new
	mv /run/vm/pause.new /run/vm/pause.1
	eventually test ! -e /run/vm/pause.1
}

fresh_pool
if ((HOST)); then
	mkdir /mnt/0
	# Each move needs the one before it, so one that is lost or made twice fails the next.
	use move-on /mnt >/tmp/moves
	same "$(cd /mnt && echo [0-9]*)" "$(</tmp/moves)"
else
	mkdir /mnt/ours
	has_begun() { compgen -G "/mnt/[1-9]*" >/dev/null; }
	eventually has_begun
	in_commit=0 rounds=$(by_level 5 200)
	for ((round = 0; round < rounds; round++)); do
		have_qemu stop
		[[ $(famfs hosts --json /mnt) != *'"holds_lock": true'* ]] || in_commit=$((in_commit + 1))
		timeout 10 mkdir "/mnt/ours/$round"
		have_qemu cont
	done
	touch /mnt/stop
	same "$(find /mnt/ours -mindepth 1 | wc -l)" "$rounds"
	echo "$in_commit of $rounds pauses came in a commit" >&2
fi
leave_pool
