# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# For the tests of famfs status and of what acts on it. Source it after lib.sh.

# linger HOST [POOL]: that host joins, and stays in the middle of a copy. Its process is then $!.
linger() {
	local pool=${2:-pool} pipe input
	pipe=$(mktemp -u "$T/pipe.XXXXXX")
	mkfifo "$pipe"
	FAMFS_HOST=$1 famfs cp "$pipe" "$pool:/${pipe##*/}" 2>/dev/null &
	exec {input}>"$pipe"
	head -c 2M /dev/zero >&"$input"
}

state_of() { # HOST [POOL]
	famfs hosts --json "${2:-pool}" | jq -r --arg name "$1" '.[] | select(.name == $name).state'
}

state_is() { # STATE HOST [POOL]
	[ "$(state_of "${@:2}")" = "$1" ]
}

# survey STATUS COMMAND...: runs that famfs status in its three forms, into the files text, json and
# metrics. They run at once, as each may have to wait. Each must end with STATUS, and be well formed.
survey() {
	local form status
	local -A jobs
	rm -f text json metrics
	# Through a pipe, which a process that was left behind would keep open.
	{ trap - ERR && "${@:2}" | cat >text; } & jobs[text]=$!
	{ trap - ERR && "${@:2}" --json | cat >json; } & jobs[json]=$!
	{ trap - ERR && "${@:2}" --prometheus | cat >metrics; } & jobs[metrics]=$!
	for form in "${!jobs[@]}"; do
		status=0
		wait "${jobs[$form]}" || status=$?
		[ $status = "$1" ] || fail "${*:2} for $form: exit status $status: $(cat "$form")"
	done
	jq -e . json >/dev/null
	# shellcheck disable=SC2094 # the first is a verb
	promtool check metrics <metrics
	iconv -f UTF-8 -t UTF-8 json metrics >/dev/null
	same "$(sed '/^#/d; s/ [^ ]*$//' metrics | sort | uniq -d)" ''
}

says() { # PATTERN
	grep -aqE -- "$1" text || fail "no /$1/ in: $(cat text)"
}

fact() { # FILTER
	jq -cr "$1" json
}

problems() {
	fact '[.problems[].kind] | join(" ")'
}

metric() { # NAME [LABEL]: the values, of the series that have that text among their labels
	sed -n "/^famfs_$1{/p" metrics | { grep -F -- "${2:-}" || true; } | sed 's/.* //' | paste -sd' '
}

scribble() { # OFFSET
	printf XXXXXXXX | dd of=pool bs=1 seek="$1" conv=notrunc status=none
}

# One server at a time. If the test ends meanwhile, it goes on, or its mount could not be undone.
freeze() { # PID
	frozen=$1
	trap 'thaw; false || finish' EXIT
	kill -STOP "$frozen"
}

thaw() {
	kill -CONT "$frozen" || true
	trap finish EXIT
}

# alone COMMAND...: in a mount namespace with no famfs mounts but this test's. It needs root.
alone() {
	# shellcheck disable=SC2016 # for the inner shell
	unshare --mount bash -c 'findmnt -rno TARGET -t famfs,fuse.famfs | grep -vF "$0/" | tac |
		while read -r dir; do umount -lci "$(printf %b "$dir")" 2>/dev/null; done
		exec "$@"' "$T" "$@"
}
