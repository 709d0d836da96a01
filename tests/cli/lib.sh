# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
#
# Sourced by the script tests. A test runs in a scratch directory $T, with famfs on
# PATH, as host "a". It stops at the first command that fails, and says where.
set -Eeuo pipefail
shopt -s inherit_errexit

TOP=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
BUILD=$(cd "$TOP" && realpath "${B:-build}")
T=$(realpath "$(mktemp -d -t famfs-test.XXXXXX)")
chmod 755 "$T"
cd "$T"
umask 022
export PATH=$BUILD:$PATH:/usr/sbin:/sbin LC_ALL=C.UTF-8 FAMFS_HOST=a PYTHONDONTWRITEBYTECODE=1
# A server has no stderr, so the sanitizers write to files, which finish() looks for.
mkdir -m 1777 "$T/reports"
export ASAN_OPTIONS=log_path=$T/reports/asan:verify_asan_link_order=0
# fuse_open_channel() does not free its own arguments.
echo leak:fuse_opt_add_arg >"$T/.leaks"
export LSAN_OPTIONS=suppressions=$T/.leaks:print_suppressions=0
export TSAN_OPTIONS=log_path=$T/reports/tsan
export UBSAN_OPTIONS=log_path=$T/reports/ubsan:print_stacktrace=1

finish() {
	local status=$? dir job
	trap - ERR
	set +e
	for job in $(jobs -p); do kill -9 "$job" 2>/dev/null; done
	wait 2>/dev/null
	cd /
	while read -r dir; do
		dir=$(printf %b "$dir")
		famfs umount "$dir" 2>/dev/null || famfs umount -l "$dir" 2>/dev/null || umount -l "$dir"
	done < <(findmnt -rno TARGET | grep -F "$T/" | tac)
	if [ -n "$(ls "$T/reports")" ]; then
		head -n 50 "$T"/reports/*
		status=1
	fi
	chmod -R u+rwx "$T"
	rm -rf --one-file-system "$T"
	exit "$status"
}
trap finish EXIT
trap 'exit 143' TERM INT
trap 'echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR

fail() {
	echo "FAILED: ${BASH_SOURCE[-1]##*/}:${BASH_LINENO[-2]}: $*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit 77
}

need() { # PROGRAM...
	local program
	for program; do
		command -v "$program" >/dev/null || skip "needs $program; run scripts/deps"
	done
}

need_root() {
	[ "$(id -u)" = 0 ] || skip "needs root, $1"
}

rounds() { # COUNT: that many, or a fifth in a run that repeats the tests for a sanitizer
	echo $((${TEST_BRIEF:-0} ? $1 / 5 : $1))
}

same() { # FOUND EXPECTED
	[ "$1" = "$2" ] || fail "found '$1', expected '$2'"
}

# exits STATUS PATTERN COMMAND...: it ends with STATUS, and says something that matches.
exits() {
	local expected=$1 pattern=$2 status=0 output
	shift 2
	output=$("$@" 2>&1) || status=$?
	[ $status = "$expected" ] || fail "$*: exit status $status, not $expected: $output"
	grep -aqiE -- "$pattern" <<<"$output" || fail "$*: said '$output', not /$pattern/"
}

# eventually COMMAND...: succeeds sooner or later. The bound only keeps a failure from hanging.
eventually() {
	local deadline=$((SECONDS + 60))
	until "$@"; do
		[ $SECONDS -lt $deadline ] || fail "never succeeded: $*"
		sleep 0.02
	done
}

on() { # HOST COMMAND...
	FAMFS_HOST=$1 "${@:2}"
}

new_pool() { # SIZE: makes the file "pool"
	famfs mkfs -q -f -s "$1" pool
}

df_of() { # KEY [POOL|DIR]
	famfs df --json "${2:-pool}" | jq ".$1"
}

df_is() { # KEY VALUE [POOL|DIR]
	[ "$(df_of "$1" "${3:-pool}")" = "$2" ]
}

clean() {
	famfs fsck pool >fsck.out || fail "fsck: $(cat fsck.out)"
}

# Names, types, modes, mtimes, sizes and targets, for comparing trees.
describe() {
	(cd "$1" && find . -type d -printf '%p d %m %T@\0' -o -printf '%p %y %m %T@ %s %l\0' | sort -z)
}

same_tree() {
	diff -r --no-dereference "$1" "$2"
	diff -a <(describe "$1" | tr '\0' '\n') <(describe "$2" | tr '\0' '\n')
}

# A tree of the names and sizes that tend to go wrong.
awkward_tree() {
	local deep=$1 size
	mkdir -p "$1/empty dir" "$1/-r"
	for size in 0 1 4095 4096 4097 1048576 2097151 2097152 5000001; do
		head -c $size /dev/urandom >"$1/size $size"
	done
	echo 1 >"$1/"$'new\nline'
	echo 2 >"$1/"$'bad\xff\xfeutf8'
	echo 3 >"$1/"$'esc\e[31m'
	echo 4 >"$1/.hidden"
	echo 5 >"$1/$(printf 'n%.0s' {1..255})"
	echo 6 >"$1/\$(touch pwned);'\"\\"
	echo 7 >"$1/colon:"
	for size in {1..5}; do deep+=/$(printf 'd%.0s' {1..200}); done
	mkdir -p "$deep"
	echo deep >"$deep/file"
	ln -s 'size 1' "$1/link"
	ln -s /nowhere/at/all "$1/dangling"
	chmod 750 "$1/size 1"
	chmod 400 "$1/size 4096"
	touch -d '1969-07-20 20:17:40.123456789' "$1/size 4097"
	echo 8 >"$1/-r/inside"
	chmod 555 "$1/-r"
}

# ---- Mounts ----

need_fuse() {
	[ -w /dev/fuse ] || skip "needs access to /dev/fuse"
}

mount_as() { # HOST [OPTION...]: mounts "pool" on the directory HOST
	mkdir -p "$1"
	on "$1" famfs mount --fuse "${@:2}" pool "$T/$1" >/dev/null
}

two_hosts() { # SIZE: mounts a new pool on a/ and b/
	need_fuse
	new_pool "$1"
	mount_as a
	mount_as b -o rw
}

server_of() { # HOST
	pgrep -x famfs -a | awk -v dir="$T/$1" '$NF == dir && $3 == "mount" { print $1 }'
}

keeper_of() { # HOST
	ps -o ppid= -p "$(server_of "$1")" | tr -d ' '
}

is_gone() { # PID
	! grep -qs '^State:.[^ZX]' "/proc/$1/status"
}

# As a user with no access to anything. The build directory may be out of that user's reach.
as_nobody() {
	[ -e "$T/bin" ] || install -D -t "$T/bin" "$BUILD/famfs" "$BUILD/libfamfs-preload.so"
	PATH=$T/bin:/usr/bin:/bin setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}
