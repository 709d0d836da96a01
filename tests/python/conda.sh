# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
#
# Sourced after lib.sh by what needs newer packages than Debian's. $PYTHON must have these, and the
# programs must lie beside it; or else micromamba makes such a Python in the build directory.
wanted=('python>=3.12' auditwheel dask distributed fsspec mypy numpy pandas patchelf pip pyarrow pytest
	python-duckdb python-lmdb 'pytorch=*=cpu*' redis-py redis-server safetensors setuptools)
if [ -z "${PYTHON:-}" ]; then
	PYTHON=$BUILD/pyenv/bin/python
	command -v micromamba >/dev/null || [ -x "$PYTHON" ] ||
		skip "needs micromamba, or PYTHON set to one with ${wanted[*]}"
	[ -x "$PYTHON" ] || micromamba create -qy -p "$BUILD/pyenv" -c conda-forge "${wanted[@]}"
fi
PATH=$PATH:$(dirname "$PYTHON")
