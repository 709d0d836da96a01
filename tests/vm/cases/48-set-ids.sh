# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A write, truncation or chown takes setuid and setgid away exactly when it does on tmpfs.
. tests/vm/lib.sh

modes() {
	(cd "$1" && stat -c '%n %a %u:%g' -- *)
}

fresh_pool
if turn 0; then
	mkdir /mnt/all /dev/shm/reference
	set_ids /dev/shm/reference >/tmp/wanted
	set_ids /mnt/all >/tmp/found
	diff /tmp/wanted /tmp/found
	grep -qx '2666-outsider-overwrite: Success, 666' /tmp/found
	grep -qx '2666-member-overwrite: Success, 2666' /tmp/found
	tell modes "$(modes /dev/shm/reference)"
	rm -r /dev/shm/reference /tmp/{wanted,found}
	echo text >/mnt/late
fi
# The bit comes from another host, after this one has seen the file without it.
if turn 1; then
	same "$(modes /mnt/all)" "$(told modes)"
	chmod 2666 /mnt/late
fi
if turn 0; then
	famfs logplay /mnt
	same "$(stat -c %a /mnt/late)" 2666
	as_user sh -c 'echo more 1<>/mnt/late'
	same "$(stat -c %a /mnt/late)" 666
fi
leave_pool
