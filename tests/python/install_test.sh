#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# pip installs the package from a git URL, and it works with its sources gone.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/python/installing.sh"
need git
/usr/bin/python3 -c 'import fsspec, setuptools, wheel' || skip 'needs fsspec, setuptools and wheel; run scripts/deps'

make_repository
# The system's packages stand in for the index.
/usr/bin/python3 -m venv --without-pip --system-site-packages venv
CFLAGS='-O0 -g0' venv/bin/python -m pip -q install --no-build-isolation "git+file://$T/source"
rm -rf source

readme_runs venv/bin/python
same "$(venv/bin/python -c "import fsspec; print(fsspec.filesystem('famfs', pool='kv').du('/'))")" 10
package=$(echo venv/lib/*/site-packages/famfs)
[[ -e $package/py.typed && -s $package/_native.pyi ]]
same "$(nm -D --defined-only "$package/_native.abi3.so" | awk '{ print $3 }')" PyInit__native
same "$(ldd "$package/_native.abi3.so" | grep libfamfs || true)" ''
