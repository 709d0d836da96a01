# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A user with no access to the pool works under normal permissions, and reaches nothing else.
. tests/vm/lib.sh

# The checkout may lie where the user can't go.
cp "$(command -v famfs)" /run/bin/

fresh_pool
if turn 0; then
	install -d -o 1000 -g 1000 /mnt/home
	install -m 600 /etc/passwd /mnt/secret
fi
if turn 1; then
	as_user famfs cp /etc/passwd /mnt/home/copy
	as_user famfs creat -s 4M /mnt/home/made
	as_user famfs df /mnt >/dev/null
	as_user sh -c 'cd /mnt/home && mkdir folder && echo text >folder/file && mv folder moved'
	refused denied as_user cat /mnt/secret
	refused denied as_user famfs cat /mnt/secret
	refused denied as_user famfs cat "$POOL:/secret"
	refused denied as_user famfs creat -s 1 /mnt/other
	refused denied as_user rm -f /mnt/secret
	refused 'not permitted' as_user chown 0 /mnt/home/copy
	refused 'not permitted' as_user mknod /mnt/home/null c 1 3

	# The server opens a cache's origin, and its files are not those of a container.
	as_user famfs cache add --lazy /etc/passwd /mnt/home/cached
	refused denied as_user famfs cache add --lazy /mnt/secret /mnt/home/stolen
	refused container unshare --mount setpriv --reuid 1000 --regid 1000 --clear-groups \
		famfs cache add --lazy /etc/passwd /mnt/home/outside
fi
if turn 0; then
	famfs logplay /mnt
	cmp /etc/passwd /mnt/home/copy
	same "$(stat -c %u:%g:%s /mnt/home/made /mnt/home/moved/file | xargs)" '1000:1000:4194304 1000:1000:5'
fi
leave_pool
rm /run/bin/famfs
