#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A user with no access to the pool works under normal permissions, and reaches nothing else.
. "$(dirname "$0")/../cli/lib.sh"
need_root 'to act as another user'
two_hosts 128M
chmod 600 pool

mkdir -m 700 a/secret
echo secret >a/secret/file
echo private >a/private
chmod 600 a/private
install -d -o 65534 -g 65534 a/home out
install -d -m 1777 a/tmp
install -d -m 2777 -g 123 a/team
echo root >a/tmp/roots

awkward_tree tree
chown -hR 65534:65534 tree
as_nobody famfs cp -r tree a/home
as_nobody famfs cp -r a/home/tree out
same_tree tree out/tree
famfs logplay b
same_tree tree b/home/tree
as_nobody famfs creat -r -S 1 -s 9M -N 2 -B 2 a/home/striped
as_nobody famfs verify -q -S 1 -f a/home/striped
same "$(as_nobody famfs getmap --json a/home/striped | jq '.[0].extents | length')" 5
as_nobody famfs mkdir -p a/home/x/y a/team/sub
as_nobody famfs mv a/home/striped a/home/x
as_nobody famfs flush a/home/x/striped
as_nobody famfs rm -r a/home/x
as_nobody famfs logplay b
as_nobody famfs df a >/dev/null
as_nobody famfs hosts a | grep -c joined | grep -qx 2
famfs creat -s 1 a/team/roots
same "$(stat -c '%u %g %a' a/home/tree a/team/sub a/team/roots)" $'65534 65534 755\n65534 123 2755\n0 123 644'

for command in 'cat a/private' 'getmap a/private' 'ls a/secret' 'cp a/secret/file out' 'rm a/private' \
	'mkdir a/d' 'creat -s 1 a/new' 'cp tree/link a/private' 'mv a/private a/home' 'log a' \
	'scrub a' 'hosts evict a b' 'cat pool:/private' 'run -- cat a/private'; do
	read -ra words <<<"$command"
	exits 1 'permission denied' as_nobody famfs "${words[@]}"
done
exits 8 'access to the pool' as_nobody famfs fsck a
exits 1 'not permitted' as_nobody famfs rm a/tmp/roots
exits 1 'not permitted' as_nobody famfs creat -s 1 -u 0 a/home/gift
exits 1 'no-zero' as_nobody famfs creat -s 1M --no-zero a/home/leak
exits 0 'no access to the pool' as_nobody famfs run -v -- head a/tmp/roots
same "$(ls -A a/home)" tree

exec 3<a/secret/file
rm a/secret/file
exits 0 'pins .* of file' famfs df a
exits 0 'pins .* of a file' as_nobody famfs df a
exec 3<&-

# Through the mount too, a file is whole or absent.
mkfifo -m 666 pipe
as_nobody true
setpriv --reuid=65534 --regid=65534 --clear-groups bin/famfs cp pipe a/home/partial &
exec 3>pipe
head -c 5M /dev/zero >&3
same "$(ls -A a/home b/home)" $'a/home:\ntree\n\nb/home:\ntree'
kill -9 $!
exec 3>&-
eventually df_is pinned 0
same "$(famfs ls -A pool:/home)" tree

# The cache opens an origin with the rights of the user who adds it.
echo theirs >origin
echo roots >roots-origin
chmod 600 roots-origin
as_nobody famfs cache add --lazy origin a/home/cached
exits 1 'denied' as_nobody famfs cache add --lazy roots-origin a/home/stolen
exits 1 'denied' as_nobody famfs cache add origin a/cached
exits 1 'exists' as_nobody famfs cache add origin a/tmp/roots
exits 1 'container' unshare --mount setpriv --reuid=65534 --regid=65534 --clear-groups \
	bin/famfs cache add --lazy origin a/home/from-outside
same "$(as_nobody famfs cache status --json a/home | jq -c '[.size, .present]')" '[7,0]'
as_nobody famfs cache fill a/home/cached
same "$(as_nobody cat b/home/cached)" theirs
echo changed >origin
as_nobody famfs cache refresh a/home/cached
same "$(as_nobody cat a/home/cached)" changed
as_nobody famfs cache drop a/home/cached
rm origin
cp -p roots-origin origin
exits 1 'denied|stale' as_nobody cat a/home/cached
famfs cache add roots-origin a/tmp/cached
chmod 444 a/tmp/cached
exits 1 'only root' as_nobody famfs cache drop a/tmp/cached

# One who may only read the pool reads it, and changes nothing.
chmod 644 pool
same "$(as_nobody famfs cat pool:/tmp/roots)" root
exits 1 'write access' as_nobody famfs rm pool:/tmp/roots
clean
