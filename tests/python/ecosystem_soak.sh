#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The package under a current Python, with fsspec's own tests and the libraries that call it.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/python/conda.sh"

# What an installation would add.
mkdir -p entry/famfs-0.dist-info
printf 'Name: famfs\nVersion: 0\n' >entry/famfs-0.dist-info/METADATA
{ echo '[fsspec.specs]' && sed -n '/fsspec.specs/ { n; s/"//gp; }' "$TOP/pyproject.toml"; } \
	>entry/famfs-0.dist-info/entry_points.txt
export PYTHONPATH=$BUILD/site:$TOP/tests/python:$TOP/examples:$T/entry

"$PYTHON" -m mypy --strict --no-site-packages --ignore-missing-imports "$TOP/python/famfs"
"$PYTHON" -m pytest -q -p no:cacheprovider --basetemp="$T/pytest" "$TOP"/tests/python/{ecosystem,*_test}.py "$@"

new_pool 1G
"$PYTHON" "$TOP/examples/dask_job.py" pool | tee said
same "$(grep -c 'and right' said)" 2
same "$(famfs hosts pool | grep -c worker-)" 2
clean
