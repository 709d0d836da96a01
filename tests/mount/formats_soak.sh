#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Arrow and safetensors files, written by their own libraries on one host, map on another.
. "$(dirname "$0")/../cli/lib.sh"
# $PYTHON must have numpy, pyarrow and safetensors; or else micromamba makes one in the build directory.
if [ -z "${PYTHON:-}" ]; then
	PYTHON=$BUILD/python/bin/python
	command -v micromamba >/dev/null || [ -x "$PYTHON" ] ||
		skip 'needs micromamba, or PYTHON set to one with numpy, pyarrow and safetensors'
	[ -x "$PYTHON" ] ||
		micromamba create -qy -p "$BUILD/python" -c conda-forge python numpy pyarrow-core safetensors
fi
two_hosts 1G

"$PYTHON" "$TOP/tests/mount/formats.py" write a
famfs logplay b
"$PYTHON" "$TOP/tests/mount/formats.py" check b
famfs run -v -- "$PYTHON" "$TOP/tests/mount/formats.py" check b 2>&1 | tee said
grep -q 'table.arrow: mapped straight' said
grep -q 'model.safetensors: mapped straight' said
clean
