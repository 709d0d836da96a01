# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A device in the wrong mode, or the wrong module, is refused; doctor names it and the cure.
. tests/vm/lib.sh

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

to_system_ram() {
	daxctl reconfigure-device --mode=system-ram --no-online dax0.0 &>/dev/null
}

mount_takes_it() {
	mount_pool
	same "$(driver)" device_dax
	famfs umount /mnt
}

system_ram() {
	local policy=/sys/devices/system/memory/auto_online_blocks block
	echo online >$policy
	refused "echo offline >$policy" famfs doctor
	echo offline >$policy
	expect-log 'DAX region truncated'
	to_system_ram
	refused system-ram famfs mkfs -f "$POOL"
	refused 'system-ram mode, and offline' famfs doctor "$POOL"
	take_advice
	famfs fsck "$POOL" >/dev/null

	# A mount takes the device by itself, but only while no memory is online, or about to be.
	to_system_ram
	echo online >$policy
	refused 'online by itself' mount_pool
	echo offline >$policy
	mount_takes_it
	daxctl disable-device dax0.0 &>/dev/null
	mount_takes_it

	to_system_ram
	block=$((($(physical 0) + 1024 * MIB) / 0x$(<${policy%/*}/block_size_bytes)))
	block=${policy%/*}/memory$block/state
	echo online_movable >"$block"
	refused 'memory is online' mount_pool
	refused 'for its own' famfs doctor "$POOL"
	same "$(driver) $(<"$block")" 'kmem online'
	famfs mkfs -f --set-daxmode "$POOL" >/dev/null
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
