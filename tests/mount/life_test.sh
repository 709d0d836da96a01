#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Mounting, unmounting and their failures; mounts that are read-only, reformatted or evicted.
. "$(dirname "$0")/../cli/lib.sh"
need_fuse

state_of() {
	famfs hosts --json pool | jq -r ".[] | select(.name == \"$1\") | .state"
}
fails() { ! "$@" >/dev/null 2>&1; }

mkdir a b
truncate -s 32M zeros
head -c 32M /dev/urandom >garbage
for bad in zeros garbage missing; do
	exits 1 "^famfs mount: .*$bad" famfs mount $bad "$T/a"
	fails mountpoint a
	same "$(server_of a)" ''
done

new_pool 64M
echo hello | famfs cp /dev/stdin pool:/file
exits 1 'no such' famfs mount pool nowhere
exits 1 'not a directory' famfs mount pool zeros
exits 2 "unknown mount option 'bogus'" famfs mount -o ro,bogus pool a
exits 1 'module' famfs mount --nofuse pool a
fails mountpoint a

exits 0 'read-write, through FUSE \(no module: .' famfs mount pool "$T/a"
exits 1 'already' famfs mount pool a/
exits 0 'read-only, through FUSE' on b famfs mount -f pool "$T/b"
same "$(cat a/file b/file)" $'hello\nhello'
exits 0 'nosuid,nodev' findmnt -no OPTIONS a
same $(($(stat -f -c '%a * %S' b))) "$(df_of free b)"
for command in 'touch b/new' 'famfs mkdir b/d' 'famfs rm b/file' 'famfs cp zeros b/' \
	'famfs creat -s 1 b/new' 'famfs mv b/file b/other'; do
	read -ra words <<<"$command"
	exits 1 'read-only' "${words[@]}"
done

# A verb on a mounted path acts as the mount's host, and the mount shows it on return.
on c famfs mkdir a/made
[ -d a/made ]
same "$(famfs log --json a | jq -r 'select(.name == "made") | .host')" a
same "$(state_of c)" ''
exits 1 'host' famfs mkfs -f pool
exits 1 'heartbeat|alive' famfs hosts evict a b

server=$(server_of b)
exits 1 'not a mount point' famfs umount a/made
exits 1 'not a famfs mount' famfs umount .
exits 1 'in use|busy' famfs umount b <b/file
famfs umount b/
is_gone "$server"
same "$(state_of b)" idle

mount_as b
server=$(server_of b)
fusermount3 -u b
eventually is_gone "$server"
same "$(state_of b)" idle

mount_as b
server=$(server_of b)
kill "$server"
eventually is_gone "$server"
fails mountpoint b

# An evicted mount, and one whose pool was reformatted, fail their files.
mount_as b
server=$(server_of b)
kill -STOP "$server"
famfs hosts evict a b >/dev/null
kill -CONT "$server"
eventually fails cat b/file
exits 1 'evict' famfs logplay b
famfs umount b

server=$(server_of a)
kill -STOP "$server"
famfs hosts evict pool a >/dev/null 2>&1 || on c famfs hosts evict pool a >/dev/null
on c famfs mkfs -q -f pool
echo other | on c famfs cp /dev/stdin pool:/file
kill -CONT "$server"
eventually fails cat a/file
famfs umount a
clean

# Odd paths, and upstream's flags.
odd=$'odd, "dir"\\'
mkdir "$odd"
mv pool "$odd.pool"
famfs mount -f -t 0.5 -u -p -L -M -S shadow -m -r -o rw,noexec,nofail,x-a=b "$odd.pool" "$odd" >/dev/null
same "$(famfs df --json "$odd" | jq -r .pool)" "$T/$odd.pool"
findmnt -no OPTIONS "$T/$odd" >options
grep -q noexec options
fails grep -E 'allow_other|default_permissions' options
exits 0 '1 names checked, 0 differences' famfs check "$odd"
exits 0 'position' famfs logplay -n "$odd"
famfs chkread "$odd/file" >/dev/null
famfs getmap -q "$odd/file"
famfs flush "$odd/file"
famfs umount "$odd.pool"
famfs mount --fuse --debug "$odd.pool" a >/dev/null 2>debug
eventually grep -q serving debug
