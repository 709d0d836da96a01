# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
#
# Sourced after lib.sh by the tests that install the package as a user would, with no index.
export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
unset PYTHONPATH

make_repository() { # makes "source", a git repository of the working tree
	mkdir source
	cp -r "$TOP"/{Makefile,MANIFEST.in,pyproject.toml,setup.py,LICENSES,docs,kmod,packaging,python,user} source/
	git -C source init -q
	git -C source add .
	git -C source -c user.name=test -c user.email=test@invalid commit -qm source
}

# readme_runs COMMAND...: the README's Python, on a pool of this test's, prints what it says.
readme_runs() {
	# shellcheck disable=SC2016 # Markdown's backquotes
	sed -n '/^```python/,/^```$/p' "$TOP/README.md" | sed "/^\`\`\`/d; s|/dev/shm/|$T/|g" >readme.py
	rm -f kv
	same "$("$@" readme.py)" "$(sed -n 's/.*print(.*  # //p' readme.py | grep .)"
}
