#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What status says of a pool with no mount, and when it calls for a person.
. "$(dirname "$0")/lib.sh"
. "$TOP/tests/cli/status_lib.sh"
need promtool script

exits 2 'not both' famfs status --json --prometheus pool
survey 1 famfs status absent
same "$(problems) $(fact .readable) $(metric pool_up)" 'unreadable false 0'
says 'PROBLEM +absent: .*No such file'

famfs mkfs -q -s 64M -L $'a "label"\n' pool
famfs creat -s 4M -u 1234 pool:/a-name-to-find
before=$(cksum <pool)
survey 0 famfs status pool
same "$(cksum <pool)" "$before"
same "$(fact '[.ok, .checked, .format_version, .files, .used]')" "[true,true,2,1,$(df_of used)]"
same "$(fact '.users[] | select(.uid == 1234) | [.space, .names]')" '[4194304,1]'
same "$(metric user_bytes 'uid="1234"') $(metric pool_up) $(metric pool_checked)" '4194304 1 1'
same "$(metric pool_info 'label="a \"label\"\\012"')" 1
says '4.0 MiB +0 B +1 +1234'
says '^No problems'
ln -s pool link
survey 0 famfs status pool link:/
same "$(fact length) $(metric pool_up)" '2 1'

# Cached data gives way, so only other files fill a pool.
head -c $(($(df_of free) - (5 << 20))) /dev/zero >large
famfs cache add "$T/large" pool:/ >/dev/null
survey 0 famfs status pool
same "$(fact '[.free * 10 < .size, .available == .free + .cached]')" '[true,true]'
famfs rm pool:/large
famfs cp large pool:/
survey 1 famfs status pool
same "$(problems) $(metric pool_problems 'kind="full"')" 'full 1'
famfs rm pool:/large

# Of two hosts in the middle of a copy, one stops. Its name is no text, and no shell's word.
odd=$'b\e[31m"\\\xff'
linger lively
start=${EPOCHREALTIME/./}
famfs status pool >/dev/null
((${EPOCHREALTIME/./} - start < 1900000)) || fail 'it waited, though every heartbeat moved'
linger "$odd"
kill -STOP $!
script -qec 'famfs status pool' /dev/null >terminal </dev/null &
on_terminal=$!
survey 1 famfs status pool
same "$(problems) $(fact '[.hosts[].state] | join(" ")')" 'silent_host idle joined silent'
same "$(fact '.hosts[2].name_hex')" 621b5b33316d225cff
same "$(fact '[.hosts[2].pinned > 0, .pins[0].reason]')" '[true,"draft"]'
same "$(metric host_state 'host="b\\033[31m\"\\\\\\377",slot="2",state="silent"')" 1
same "$(metric host_state 'state="silent"') $(metric pool_problems silent_host)" '0 0 1 1'
wait $on_terminal && fail 'no problem on a terminal'
grep -qF 'Host b\033[31m"\\\377, in slot 2, is silent' terminal
[[ $(<terminal) != *$'\e'* ]]
same "$(famfs hosts --json pool | jq -c '.[2] | [.state, .watchdog]')" '["joined",0]'
says "famfs hosts evict $T/pool '#2'\$"

rm pool
new_pool 64M
famfs mkdir pool:/a-name-to-find
scribble "$(grep -abo a-name-to-find pool | sed -n '$s/:.*//p')"
survey 1 famfs status pool
same "$(problems) $(fact '.findings | length') $(metric pool_damaged_places)" 'damage 1 1'
says 'one copy of the log is damaged'
says "famfs fsck --repair $T/pool"
survey 0 famfs status --quick pool
same "$(fact .checked) $(metric pool_checked) $(metric pool_damaged_places)" 'false 0 '
says 'not checked'
exits 1 repaired famfs fsck --repair pool

# A slot's count of seats lies 136 bytes after its host's name.
on a-host-to-find famfs mkdir pool:/made
scribble $(($(grep -abo a-host-to-find pool | sed -n '1s/:.*//p') + 136))
survey 1 famfs status --quick pool
same "$(problems) $(metric host_state 'state="damaged"')" 'damaged_host 0 1'

dd if=/dev/zero of=pool bs=1M count=1 conv=notrunc status=none
survey 1 famfs status pool
same "$(problems) $(metric pool_up) $(metric pool_problems '"damage"')" 'unreadable damage 0 1'
