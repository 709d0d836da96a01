#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The installed alert agent under Pacemaker, on three nodes that are sets of namespaces.
top=$(realpath "$(dirname "$0")/../..")
if [[ $EUID = 0 && -z ${ISOLATED:-} ]]; then
	"$top/scripts/deps" corosync iproute2 jq pacemaker pacemaker-cli-utils procps sudo || exit
	ISOLATED=1 exec unshare --net --mount "$0"
fi
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/cli/status_lib.sh"
need_root 'for namespaces'
need_fuse
need corosync pacemakerd cibadmin sudo ip
# The agent evicts from every pool that it finds mounted, and others' mounts are not ours to touch.
findmnt -rno TARGET -t famfs,fuse.famfs | tac | while read -r dir; do
	umount -lci "$(printf %b "$dir")"
done || true

NODES=(node1 node2 node3)
declare -A init

at() { # NODE COMMAND...
	nsenter --target "${init[$1]}" --net --mount --uts --ipc --pid env -C "$T" "${@:2}"
}

# Stopped and not killed: hosts on one kernel clean up after killed ones with no agent.
stop_node() { # NODE [PROGRAM]
	local pid
	for pid in $(pgrep --ns "${init[$1]}" --nslist pid "${2:-.}"); do
		kill -STOP "$pid" 2>/dev/null || true
	done
}

# What the nodes see over /etc and /usr. All that they write goes to a tmpfs of their own.
write_system() {
	local n
	mkdir -p system/etc/{corosync,sudoers.d} system/usr/sbin
	install -m 440 prefix/share/famfs/sudoers system/etc/sudoers.d/famfs
	echo "127.0.0.1 localhost ${NODES[*]}" >system/etc/hosts
	{
		printf 'totem {\nversion: 2\ncluster_name: test\ntransport: udpu\n'
		printf 'crypto_cipher: none\ncrypto_hash: none\ntoken: 5000\n}\n'
		printf 'quorum {\nprovider: corosync_votequorum\n}\nresources {\nwatchdog_device: off\n}\n'
		printf 'system {\nsched_rr: no\nmove_to_root_cgroup: no\n}\n'
		printf 'logging {\nto_stderr: yes\nto_syslog: no\n}\nnodelist {\n'
		for n in 1 2 3; do
			printf 'node {\nname: node%d\nnodeid: %d\nring0_addr: 192.0.2.%d\n}\n' $n $n $n
		done
		echo '}'
	} >system/etc/corosync/corosync.conf

	# It works or not as the file "switch" says. Its victim is stopped already.
	cat >system/usr/sbin/fence_test <<END
#!/bin/sh
case \$(sed -n 's/^action=//p') in
metadata) echo '<resource-agent name="fence_test"><parameters/><actions><action name="on"/>
	<action name="off"/><action name="reboot"/></actions></resource-agent>' ;;
off | reboot) sleep 1 && grep -qx works $T/switch ;;
esac
END
	cat >witness <<END
#!/bin/sh
echo "\$(uname -n) \$(id -un) \$CRM_alert_rc \$CRM_alert_task \$CRM_alert_desc" >>$T/alerts
END
	chmod +x system/usr/sbin/fence_test witness
	install -m 666 /dev/null alerts
}

boot() { # NUMBER
	local node=node$1 dir pool
	unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc sleep infinity &
	eventually pgrep -P $! -x sleep >/dev/null
	init[$node]=$(pgrep -P $! -x sleep)
	ip link add "$node" master switch up type veth peer name eth0 netns "${init[$node]}"
	at "$node" sh -c "hostname $node && ip link set lo up && ip link set eth0 up &&
		ip address add 192.0.2.$1/24 dev eth0"
	# Pacemaker resets a node that it gives up on, and this kernel is not the node's alone.
	at "$node" mount --bind /dev/null /proc/sysrq-trigger 2>/dev/null ||
		at "$node" test ! -e /proc/sysrq-trigger
	at "$node" mount --bind -o ro /proc/sys /proc/sys
	for dir in /etc /usr/sbin; do
		at "$node" mount -t overlay -o "lowerdir=$T/system$dir:$dir" overlay $dir
	done
	for dir in /run /dev/shm /var/lib/{corosync,pacemaker} /var/log; do
		at "$node" mount -t tmpfs tmpfs "$dir"
	done
	at "$node" install -d -o hacluster -g haclient /var/lib/pacemaker/{cib,cores,pengine}
	install -m 666 /dev/null "$node.log"
	for pool in one two; do
		at "$node" famfs mount --fuse -o "rw,host=$node" $pool.pool "$T/$pool" >/dev/null
	done
	at "$node" setsid -f corosync -f &>>"$node.log"
	eventually at "$node" corosync-cmapctl totem.version &>/dev/null
	at "$node" env PCMK_logfile="$T/$node.log" PCMK_logfacility=none setsid -f pacemakerd &>/dev/null
}

configure() { # SECTION XML
	at node1 cibadmin --create --scope "$1" --xml-text "$2"
}

all_online() {
	[ "$(at node1 crm_mon --output-as=xml 2>/dev/null | grep -c '<node .* online="true"')" = 3 ]
}

heard() { # PATTERN: both other nodes have had such an alert
	grep -qE "^node1 hacluster $1" alerts && grep -qE "^node2 hacluster $1" alerts
}

# Until the nodes have read their new configuration, they send no alert.
unfence() {
	at node1 stonith_admin --unfence node3 && sleep 1 &&
		heard '0 st_notify_fence Operation on of node3 '
}

is_kept() { # WHY
	# An eviction takes a second.
	sleep 4
	same "$1: $(state_of node3 one.pool) $(state_of node3 two.pool)" "$1: joined joined"
	exits 9 '' at node1 flock --nonblock --conflict-exit-code 9 one/locked true
}

trap 'grep -hE "error|crit|Operation" node1.log alerts | tail -n 20 || true; false || finish' EXIT
env -u MAKEFLAGS make -s -C "$TOP" install PREFIX="$T/prefix" >/dev/null
mkdir one two
for pool in one two; do
	famfs mkfs -q -s 32M $pool.pool
	chmod 600 $pool.pool
done
echo fails >switch
write_system
ip link add switch up type bridge
for n in 1 2 3; do boot $n; done
eventually all_online

configure crm_config '<cluster_property_set id="options">
	<nvpair id="tries" name="stonith-max-attempts" value="1000"/></cluster_property_set>'
configure resources "<primitive id='power' class='stonith' type='fence_test'>
	<instance_attributes id='power-options'>
	<nvpair id='power-hosts' name='pcmk_host_list' value='${NODES[*]} outsider'/>
	</instance_attributes></primitive>"
configure configuration "<alerts>
	<alert id='famfs' path='$T/prefix/lib/famfs/pacemaker-alert'>
	<select><select_fencing/></select></alert>
	<alert id='witness' path='$T/witness'><select><select_fencing/></select></alert></alerts>"
eventually eval 'at node1 stonith_admin --list node3 2>&1 | grep -qx power'

at node3 setsid -f flock one/locked sh -c ': >held && sleep infinity'
eventually test -e held
same "$(famfs status --json one.pool | jq -r '.holds[].host')" node3

# Its heartbeat is still from here on, so only the agent stands between an alert and an eviction.
stop_node node3 famfs
eventually unfence
is_kept unfenced

# While there is a device that only takes disks away, success proves nothing.
configure resources "<primitive id='disks' class='stonith' type='fence_scsi'>
	<meta_attributes id='disks-options'>
	<nvpair id='disks-role' name='target-role' value='Stopped'/></meta_attributes></primitive>"
linger outsider one.pool
kill -STOP $!
echo works >switch
at node1 stonith_admin --fence outsider
eventually grep -q 'did not evict outsider, for doubt' node1.log
state_is joined outsider one.pool
at node1 cibadmin --delete --xml-text "<primitive id='disks'/>"
at node1 stonith_admin --fence outsider
eventually state_is evicted outsider one.pool

# From here on no command is given. The node hangs, and Pacemaker tries until the switch works.
echo fails >switch
stop_node node3
eventually heard '-?[1-9][0-9]* st_notify_fence Operation reboot of node3 '
is_kept 'fencing failed'
echo works >switch
eventually state_is evicted node3 one.pool
eventually state_is evicted node3 two.pool
at node1 timeout 20 flock one/locked true
for pool in one two; do
	at node2 famfs status $pool >/dev/null
	same "$(state_of node1 $pool.pool) $(state_of node2 $pool.pool)" 'joined joined'
done
cat alerts
trap finish EXIT
