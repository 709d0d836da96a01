# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Verbs and options come from --help, so they are always those of the installed program.

_famfs() {
	local word=${COMP_WORDS[COMP_CWORD]} verb=${COMP_WORDS[1]} choices=

	if [ "$COMP_CWORD" = 1 ]; then
		choices="--help --version $("$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')"
	elif [[ $word = -* ]]; then
		choices=$("$1" help "$verb" | sed -n 's/^  \(-., \|    \)\(--[a-z-]*\).*/\2/p')
	elif [ "$COMP_CWORD" = 2 ] && [ "$verb" = cache ]; then
		choices='add fill status refresh drop'
	elif [ "$COMP_CWORD" = 2 ] && [ "$verb" = device ]; then
		choices='list add remove'
	elif [ "$COMP_CWORD" = 2 ] && [ "$verb" = quota ] && [ -n "$word" ]; then
		choices='set clear'
	elif [ "$COMP_CWORD" = 2 ] && [ "$verb" = hosts ] && [ -n "$word" ]; then
		choices=evict
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _famfs famfs
