#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Fresh virtual environments, from a git URL and from `make wheel`. That wheel needs none of the
# system's libraries but the C library, and works in another Python than the one that built it.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/python/conda.sh"
. "$TOP/tests/python/installing.sh"
need git
need_root 'to hide libraries'

make_repository
# With no index there is no build isolation, so it gets a copy of setuptools.
"$PYTHON" -m venv from-git
cp -r "$("$PYTHON" -c 'import setuptools; print(setuptools.__path__[0])')/.."/{setuptools,setuptools-*-info,_distutils_hack,distutils-precedence.pth} \
	"$(echo from-git/lib/python3.??/site-packages)"
CC=gcc LDSHARED='gcc -shared' from-git/bin/pip -q install --no-build-isolation "git+file://$T/source"
readme_runs from-git/bin/python

# By way of an sdist, which must therefore be whole.
(cd source && "$PYTHON" -c 'from setuptools import build_meta; build_meta.build_sdist("..")' >../sdist.log 2>&1)
/usr/bin/python3 -m pip -q wheel --no-build-isolation -w plain famfs-*.tar.gz
env -u B -u MAKEFLAGS make -s -C source wheel PYTHON=/usr/bin/python3 >wheel.log 2>&1 || fail "$(cat wheel.log)"
wheel=$(echo source/build/wheel/famfs-*-cp311-abi3-manylinux*.whl)

# Runs a command with the libraries gone.
bare() {
	# shellcheck disable=SC2016 # for the inner shell
	unshare --mount sh -ec 'for name in pmem ndctl daxctl kmod udev xxhash; do
		mount --bind /dev/null "$(realpath /usr/lib/*/lib$name.so.?)"; done; exec "$@"' - "$@"
}
for python in /usr/bin/python3 "$PYTHON"; do
	rm -rf venv
	"$python" -m venv venv
	venv/bin/pip -q install plain/*.whl
	readme_runs venv/bin/python
	exits 1 'make wheel' bare venv/bin/python -c 'import famfs'
	venv/bin/pip -q install --force-reinstall "$wheel"
	readme_runs bare venv/bin/python
done

# The stubs serve a user's own checks.
"$PYTHON" -m mypy --strict --python-executable venv/bin/python readme.py
echo 'famfs.open("kv").put("f", "text")' >>readme.py
exits 1 'incompatible type "str"' "$PYTHON" -m mypy --python-executable venv/bin/python readme.py
