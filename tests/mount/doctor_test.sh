#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What doctor finds without dax devices. Each trap is set in a mount namespace of its own.
. "$(dirname "$0")/../cli/lib.sh"
need_root 'to hide files in a mount namespace'
need_fuse
new_pool 64M

with() { # FILE CONTENTS COMMAND...: the command finds those contents in the file
	echo "$2" >stand-in
	# shellcheck disable=SC2016 # the inner shell expands them
	unshare --mount sh -c 'mount --bind stand-in "$0" && exec "$@"' "$1" "${@:3}"
}

exits 0 'ok .*pool: holds famfs' famfs doctor pool
same "$(famfs doctor --json pool | jq 'map(select(.verdict == "problem")) | length')" 0
exits 1 'problem missing: No such' famfs doctor missing
truncate -s 32M zeros
exits 1 'problem zeros' famfs doctor zeros

huge=/sys/kernel/mm/transparent_hugepage/enabled
[ ! -e $huge ] || exits 0 "echo madvise >$huge" with $huge 'always madvise [never]' famfs doctor pool
[ ! -e /etc/machine-id ] ||
	exits 1 'systemd-machine-id-setup' with /etc/machine-id '' env -u FAMFS_HOST famfs doctor
exits 1 'modprobe fuse' unshare --mount sh -c 'mount -t tmpfs none /dev && famfs doctor'
chmod 600 pool
exits 1 "setfacl .* 'pool'" as_nobody famfs doctor pool

# To a mount, another boot id under its name is a clone of its machine.
mount_as a
exits 1 'identity' with /proc/sys/kernel/random/boot_id 1234 famfs doctor pool
