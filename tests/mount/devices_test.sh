#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Under two mounts a pool grows, gains devices and loses its first; then a host lacks one.
. "$(dirname "$0")/../cli/lib.sh"
need python3 jq
two_hosts 64M

step() { # WORDS...: for devices.py
	local answer=
	echo "$*" >&"${PROGRAM[1]}"
	read -r answer <&"${PROGRAM[0]}" || :
	same "$*: $answer" "$*: ok"
}
is_unused() { # FILE
	! grep -qs " $T/$1\$" /proc/[0-9]*/maps &&
		[ -z "$(find /proc/[0-9]*/fd -lname "$T/$1" 2>/dev/null)" ]
}
restart() { # HOST
	kill -9 "$(famfs status -q --json "$1" | jq .server_pid)"
	stat -f "$1" >/dev/null
}
problems() { # DIR
	(famfs status --quick --json "$1" || :) | jq -r '[.problems[].kind] | join(" ")'
}

head -c 8M /dev/urandom >source
famfs cp source a/old
famfs cp source a/mapped
coproc PROGRAM { SERVER=$(server_of a) exec famfs run -- python3 "$TOP/tests/mount/devices.py"; }
step use mapped pool

jobs=()
for job in 'a plain env' 'a direct famfs run --' 'b other famfs run --'; do
	read -ra words <<<"$job"
	"${words[@]:2}" "$TOP/tests/mount/in_rounds" "$BUILD/tests/mount/steady" "${words[0]}/${words[1]}" \
		stop 0.2 "${words[0]}/old" source &
	jobs+=($!)
done

size=$(stat -f -c %b b)
famfs grow -s 192M a >/dev/null
same "$(stat -f -c %b b)" $((size + (128 << 8)))
famfs creat -r -S 1 -s 64M a/large
step read large
rm a/large

famfs device add -s 128M a second
famfs cp --stripe source a/striped
exits 1 'host . is using the pool' famfs mkfs -f second
step use striped pool second
step read striped

# A file that is open keeps a removal waiting, and one that the kernel merely remembers does not.
exec {open}<b/mapped
exits 1 'mapped.*in use' famfs device remove -t 0 a pool
same "$(problems b)" leaving_device
exec {open}<&-
famfs device remove -t 60 a pool 2>/dev/null
step use mapped second
step stop mapped
step left pool
: >stop
for job in "${jobs[@]}"; do wait "$job"; done
eventually is_unused pool

# The path that was mounted now has another file system, and the next server must do without it.
famfs mkfs -q pool
exec {open}>a/unpublished
echo kept >&"$open"
restart a
exec {open}>&-
same "$(cat b/unpublished)" kept
cmp a/old source
same "$(famfs status --json a | jq -c '[.ok, .pool, .crashes]')" "[true,\"$T/second\",1]"
exits 1 'not a famfs mount' famfs umount pool
input=${PROGRAM[1]}
exec {input}>&-
wait

mkdir far elsewhere
famfs device add -s 64M a far/third
famfs cp --device far/third source a/there
famfs cp --device second source a/here
famfs umount b
famfs umount far/third
mv far/third elsewhere/

exits 0 'device #2 is missing' famfs mount --fuse second a
exits 1 'Input/output error' cat a/there
exits 1 'Input/output error' famfs run -- dd if=a/there of=/dev/null
famfs run -- cmp a/here source
cp source a/new
same "$(problems a)" missing_device
exits 1 'PROBLEM.*#2 is missing' famfs status a
exits 1 'famfs_pool_problems.*"missing_device"} 1' famfs status --prometheus a
exits 1 'problem.*#2 is missing' famfs doctor a

exits 1 'nowhere.*No such file' on b famfs mount --fuse -o device=nowhere second b
exits 1 'pool is no device of this pool' on b famfs mount --fuse -o device=pool second b
exits 1 'source is no device of this pool' on b famfs mount --fuse -o device=elsewhere/third,device=source second b
on b famfs mount --fuse -o rw,device=elsewhere/third second b >/dev/null
restart b
cmp b/there source
[[ $(famfs fsck b || :) != *missing* ]] || fail "fsck lacks a device that the mount has"
famfs cp --device elsewhere/third source b/more
same "$(problems b)" ''

# A mount finds a device that comes back.
ln elsewhere/third far/
eventually cmp -s a/more source 2>/dev/null
# Meanwhile it could write only one copy of the log.
famfs fsck --repair a >/dev/null || same $? 1
famfs fsck a >/dev/null
