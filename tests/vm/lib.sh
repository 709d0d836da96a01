# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# For the cases. Both guests run a case from top to bottom, and meet at each `turn`.
set -Eeuo pipefail
trap 'echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
shopt -s inherit_errexit

. tests/vm/rig/bin/barrier

export MIB=$((1 << 20))
# shellcheck disable=SC2034,SC2153 # from the rig, for the cases
read -ra devices <<<"$DEVICES"

fail() {
	echo "${BASH_SOURCE[-1]}:${BASH_LINENO[-2]}: $*" >&2
	exit 1
}

skip() {
	((HOST)) || echo "$*"
	exit 77
}

offers_pins() {
	[[ -c $POOL && $(uname -r) != 6.1.* ]]
}

# Waits for the other guest. True on the given host: `if turn 0; then ...; fi`.
turn() {
	barrier turn || exit 1
	((HOST == ${1:-HOST}))
}

# Usage: by_level QUICK SOAK
by_level() {
	[[ $LEVEL == quick ]] && echo "$1" || echo "$2"
}

# Usage: same GOT WANTED
same() {
	[[ $1 == "$2" ]] || fail "got '$1', wanted '$2'"
}

# Usage: refused PATTERN COMMAND... The command must fail, and say something that matches.
refused() {
	local pattern=$1 said
	shift
	! said=$("$@" 2>&1) || fail "'$*' succeeded"
	[[ ${said,,} =~ $pattern ]] || fail "'$*' said '$said', wanted '$pattern'"
}

# Retries a command until it succeeds. The limit only keeps a failure from hanging.
eventually() {
	local deadline=$((SECONDS + 120))
	until "$@"; do
		((SECONDS < deadline)) || fail "'$*' never came true"
		sleep 0.1
	done
}

as_user() {
	setpriv --reuid 1000 --regid 1000 --clear-groups "$@"
}

# Runs the command that doctor gives for its one problem.
take_advice() {
	[[ $(famfs doctor --json "$POOL" || :) =~ \"((ndctl|daxctl)\ [^\"]*)\" ]] ||
		fail "doctor gave no command"
	eval "${BASH_REMATCH[1]}" &>/dev/null
	eventually test -e "$POOL"
}

driver() {
	basename "$(readlink /sys/bus/dax/devices/dax0.0/driver)"
}

# The path of the mounted pool's hub.
hub() {
	famfs device list /mnt | awk '/ hub / { print $NF }'
}

# Usage: unbind DEVICE, and later bind_again DEVICE
unbind() {
	local device=/sys/bus/dax/devices/${1##*/}
	[[ -c $1 ]] || device=$(readlink -f "/sys/block/${1##*/}/device")
	unbound=("${device##*/}" "$(readlink -f "$device/driver")")
	echo "${unbound[0]}" >"${unbound[1]}/unbind"
}

bind_again() {
	echo "${unbound[0]}" >"${unbound[1]}/bind"
	eventually test -e "$1"
}

# Notes for the other guest, outside the pool.
tell() {
	echo "$2" >"/run/vm/note.$1"
}

told() {
	cat "/run/vm/note.$1"
}

# Usage: figure KEY. From `famfs df`.
figure() {
	[[ $(famfs df --json /mnt) =~ \"$1\":\ *([0-9]+) ]] || fail "df has no $1"
	echo "${BASH_REMATCH[1]}"
}

nothing_pinned() {
	(($(figure pinned) == 0))
}

mount_pool() {
	famfs mount --nofuse "$@" "$POOL" /mnt >/dev/null
}

# Host 0 formats, with any options given, and both mount for writing.
# shellcheck disable=SC2120 # the cases give them
fresh_pool() {
	if turn 0; then famfs mkfs -f "$@" "$POOL" >/dev/null; fi
	turn
	mount_pool -o rw
	turn
}

# Both unmount, and the pool must be sound.
leave_pool() {
	turn
	famfs umount /mnt
	if turn 0; then famfs fsck "$POOL" >/tmp/fsck || fail "$(cat /tmp/fsck)"; fi
}

# Usage: fill_pool NAME [OPTION OF FALLOCATE]. Fills the pool with files under /mnt/NAME.
fill_pool() {
	local size=$((1024 * MIB)) count=0
	mkdir "/mnt/$1"
	while ((size >= 4096)); do
		: >"/mnt/$1/$count"
		fallocate "${@:2}" -l "$size" "/mnt/$1/$((count++))" 2>/dev/null || size=$((size / 4))
	done
}

# The guest's only famfs process, when no command is running.
server() {
	pgrep --exact --oldest --runstates D,R,S,T famfs
}

kill_server() {
	local keeper pid
	keeper=$(pgrep --exact --oldest famfs-keeper)
	eventually pgrep --parent "$keeper" >/tmp/server
	pid=$(</tmp/server)
	kill -9 "$pid"
	eventually test ! -e "/proc/$pid"
}

kill_keeper_and_server() {
	local pid
	pid=$(server)
	pkill -9 --exact famfs-keeper
	kill -9 "$pid"
	eventually test ! -e "/proc/$pid"
}

# This guest is about to be reset. It then boots again, and goes on with this case.
resume_after_reset() {
	mkdir "/run/vm/resume.$HOST"
	cp /run/barrier.* "/run/vm/resume.$HOST"
	echo "$CASE" >"/run/vm/resume.$HOST/case"
	: >"/run/vm/reboot.$HOST"
}

has_resumed() {
	[[ ${RESUMED:-} == "$CASE" ]]
}

# Usage: hold hold|hold-rw FILE. Keeps the file open and mapped, for `ask`, until `let_go`.
hold() {
	coproc HOLDER { exec use "$@"; }
	read -r _ <&"${HOLDER[0]}"
}

ask() {
	local answer
	echo "$*" >&"${HOLDER[1]}"
	read -r answer <&"${HOLDER[0]}"
	echo "$answer"
}

# Usage: faults OFFSET. Does a load from the held file get SIGBUS?
faults() {
	[[ $(ask load "$1") == SIGBUS ]]
}

# Usage: physical OFFSET [FILE]. The address of a byte of the pool, or of a file's first extent.
physical() {
	local start=0 device=/sys/bus/dax/devices/dax0.0
	[[ -c $POOL ]] || device=/sys/block/pmem0/device
	if (($# == 2)); then
		[[ $(famfs getmap --json "$2") =~ \"offset\":\ *([1-9][0-9]+) ]] || fail "$2 has no extent"
		start=${BASH_REMATCH[1]}
	fi
	echo $(($(<$device/resource) + start + $1))
}

let_go() {
	local pid=$HOLDER_PID input=${HOLDER[1]}
	exec {input}>&-
	wait "$pid"
}

# Usage: across ROWS [CASE...]. Both guests call it, once in a case.
across() {
	PYTHONPATH=tests/mount /usr/bin/python3 tests/vm/programs/across.py "$@"
}
