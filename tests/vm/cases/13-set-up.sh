# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A device in the wrong mode, or the wrong module, is refused; doctor names it and the cure.
. tests/vm/lib.sh

# Runs the command that doctor gives for its one problem.
take_advice() {
	[[ $(famfs doctor --json "$POOL" || :) =~ \"((ndctl|daxctl)\ [^\"]*)\" ]] ||
		fail "doctor gave no command"
	eval "${BASH_REMATCH[1]}" &>/dev/null
	eventually test -e "$POOL"
}

wrong_module() {
	local path
	path=$(modinfo -n famfs)
	mount --bind /dev/null /dev/famfs
	refused 'interface' mount_pool
	refused 'interface' famfs doctor
	umount /dev/famfs

	rmmod famfs
	expect-log 'famfs: version magic'
	sed '/vermagic=/s/ SMP / UP  /' "$path" >/tmp/famfs.ko
	mount --bind /tmp/famfs.ko "$path"
	refused 'module' mount_pool
	umount "$path"
}

system_ram() {
	local policy=/sys/devices/system/memory/auto_online_blocks
	echo online >$policy
	refused "echo offline >$policy" famfs doctor
	echo offline >$policy
	for cure in take_advice 'famfs mkfs -f --set-daxmode'; do
		daxctl reconfigure-device --mode=system-ram --no-online dax0.0 &>/dev/null
		refused system-ram mount_pool
		refused system-ram famfs mkfs -f "$POOL"
		refused system-ram famfs doctor "$POOL"
		$cure "$POOL" >/dev/null
		famfs fsck "$POOL" >/dev/null
	done
}

raw_namespace() {
	echo $((2 * MIB)) >/sys/bus/nd/devices/region0/align
	ndctl create-namespace -f -e namespace0.0 -m raw >/dev/null
	eventually test -e "$POOL"
	refused 'no dax' famfs mkfs -f "$POOL"
	refused 'raw' famfs doctor "$POOL"
	take_advice
	famfs mkfs -f "$POOL" >/dev/null
}

if turn 0; then
	modprobe famfs
	famfs mkfs -f "$POOL" >/dev/null
	wrong_module
	if [[ -b $POOL ]]; then
		raw_namespace
	elif modinfo kmem &>/dev/null; then
		system_ram
	fi
fi
fresh_pool
leave_pool
