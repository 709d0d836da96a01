#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What a keeper does: remounts, upgrades, giving up; and what is left when it has gone too.
. "$(dirname "$0")/../cli/lib.sh"
need_fuse
need_root "to change a mount's flags"
need python3 flock

status_of() { famfs status --quick --json "$2" | jq -r ".$1" || :; }
state_of() { famfs hosts --json pool | jq -r ".[] | select(.name == \"$1\") | .state"; }
state_is() { [ "$(state_of "$1")" = "$2" ]; }
restart() { # HOST
	local server
	server=$(server_of "$1")
	kill -9 "$server"
	eventually is_gone "$server"
	stat -f "$1" >/dev/null
}
install_as() { # FILE: as a package manager would
	install "$1" installed/new
	mv installed/new installed/famfs
}

new_pool 128M
mkdir a installed
install_as "$BUILD/famfs"
installed/famfs mount --fuse --debug pool "$T/a" >/dev/null 2>log
mount_as b -o rw

# A lock and unpublished bytes last, with the pool under another name, and pins are exact again.
head -c 4M /dev/urandom >a/unused
exec 3>a/file
flock 3
printf before >&3
python3 -c 'import os, time; os.open("a/\1famfs-draft\1x", os.O_CREAT); time.sleep(99)' 3>&- &
has_draft() { [ -e $'a/\1famfs-draft\1x' ]; }
eventually has_draft
mv pool moved
restart a
mv moved pool
printf ,after >&3
has_draft
kill $!
wait $! || :
exits 1 '^$' flock -n b/file true
same "$(cat a/file)" before,after
grep -q 'has died: signal 9' log

# A writer that is idle over a restart brings back no time, be it the file's or its own write's.
exec 4>a/idle
echo old >&4
sync a/idle
touch -d @1000 b/idle
restart a
same "$(stat -c %Y a/idle)" 1000
echo new 1<>b/idle
written=$(stat -c %y b/idle)
exec 4>&-
famfs logplay b
same "$(stat -c %y b/idle)" "$written"

exits 1 'open for writing' famfs mount -o remount,ro a
exec 3>&-
server=$(server_of a)
kill -STOP "$server"
rm b/unused
same "$(df_of pinned b)" 0
kill -CONT "$server"
famfs mount -o remount,ro,noexec a/
exits 1 'read-only' touch a/new
famfs mount -o remount,nocto a
[[ $(findmnt -no VFS-OPTIONS a) == ro,nosuid,nodev,noexec* ]]
# As mount(8) calls its helper.
ln -s "$BUILD/famfs" mount.fuse.famfs
./mount.fuse.famfs pool "$T/a" -o rw,remount,exec,nosuid,user_id=0,group_id=0,default_permissions,allow_other
[[ $(findmnt -no VFS-OPTIONS a) == rw,nosuid,nodev,noatime ]]
same "$(status_of nocto a) $(status_of restarts a)" 'true 5'
famfs mount -o remount,cto a
same "$(status_of nocto a)" false
exits 1 'new mount' famfs mount -o remount,host=other a
exits 1 'new mount' famfs mount -o remount,nofuse a
exits 1 'not the directory' famfs mount -o remount .
exits 1 'only the user' as_nobody famfs mount -o remount a

# A direct mapping stays direct, is published, and is still recalled.
head -c 4M /dev/zero >a/mapped
famfs run -- python3 - <<'END'
import ctypes, mmap, os, subprocess
def is_direct() -> bool:
    start = "%x-" % ctypes.addressof(ctypes.c_char.from_buffer(m))
    return any(line.startswith(start) and line.endswith("/pool\n") for line in open("/proc/self/maps"))
def plain(*command: str) -> bytes:
    return subprocess.check_output(command, env={k: v for k, v in os.environ.items() if k != "LD_PRELOAD"})
fd = os.open("a/mapped", os.O_RDWR)
m = mmap.mmap(fd, 0)
m[:3] = b"one"
assert is_direct()
plain("famfs", "mount", "-o", "remount", "a")
m[3:6] = b"two"
os.fsync(fd)
assert is_direct() and plain("head", "-c6", "b/mapped") == b"onetwo"
assert plain("head", "-c6", "a/mapped") == b"onetwo" and not is_direct()
END

# What another host did while there was no server shows in a file that stayed open.
exec 3<a/file
same "$(head -c 6 <&3)" before
keeper=$(keeper_of a)
server=$(server_of a)
kill -STOP "$keeper"
kill -9 "$server"
echo 'changed and longer' >b/file
kill -CONT "$keeper"
rest_is() { [ "$(python3 -c 'import os; print(os.pread(3, 99, 6).decode())')" = "$1" ]; }
eventually rest_is 'd and longer'
exec 3<&-

# An upgrade needs no unmount, and one that does not work costs nothing.
exec 3>>a/log
printf 1 >&3
install_as "$BUILD/famfs"
famfs mount -o remount a
[ "/proc/$(server_of a)/exe" -ef installed/famfs ]
install_as /bin/false
exits 1 'installed famfs failed .exit status 1' famfs mount -o remount a
printf 2 >&3
chmod 777 installed
famfs mount -o remount a
rm installed/famfs
restart a
printf 3 >&3
exec 3>&-
same "$(cat b/log)" 123

# A server that keeps crashing is given up on. What its host held is cleaned up by its neighbour.
exec 3>a/file
flock 3
for _ in {1..30}; do
	stat -f a >/dev/null 2>&1 || break
	server=$(pgrep -P "$keeper")
	kill -USR2 "$server"
	eventually is_gone "$server"
done
grep -q 'giving up: 10 servers in a row have failed, the last by: signal 12' log
exits 2 'not connected' ls a
exits 1 'died' famfs logplay a
flock -w 60 b/file true
same "$(state_of a)" evicted
exec 3>&-
famfs umount a

# With no keeper the server goes on. Its death then fails calls, those under way too.
mount_as a
kill -9 "$(keeper_of a)"
exits 1 'keeper' famfs status --quick a
exits 1 'keeper' famfs mount -o remount a
exec 3<b/file
flock 3
flock a/file true 3<&- 2>/dev/null &
is_waiting() { [[ $(cat "/proc/$1/"{comm,wchan}) == flock*request_wait* ]]; }
eventually is_waiting $!
kill -9 "$(server_of a)"
wait $! && fail "a lock was given with no server"
exec 3<&-
famfs umount a

# A host that was evicted while it had no server gets none.
mount_as a
keeper=$(keeper_of a)
kill -STOP "$keeper"
kill -9 "$(server_of a)"
sleep 1.6
same "$(state_of a)" joined
on b famfs hosts evict pool a >/dev/null
kill -CONT "$keeper"
eventually is_gone "$keeper"
exits 1 'not connected' cat a/file
famfs umount a

# A signal to the keeper ends the mount, also under a later server.
mount_as a
restart a
keeper=$(keeper_of a)
kill "$keeper"
eventually is_gone "$keeper"
exits 1 '^$' findmnt a
same "$(state_of a)" idle

exits 2 'no such watchdog' famfs mount -o watchdog=nowhere pool a
exits 1 'not a watchdog' famfs mount -o watchdog=/dev/null pool a
exits 2 'need watchdog=' famfs mount -o watchdog_timeout=10 pool a
exits 2 'whole seconds' famfs mount -o watchdog=/dev/null,watchdog_timeout=1 pool a
clean
