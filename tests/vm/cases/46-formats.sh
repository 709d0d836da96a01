# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Arrow and safetensors files, written by their own libraries on one host, map on the other.
. tests/vm/lib.sh

python=${PYTHON:-build/python/bin/python}
[[ -x $python ]] || skip 'needs the Python that tests/mount/formats_soak.sh makes, or PYTHON'

fresh_pool
if turn 0; then "$python" tests/mount/formats.py write /mnt; fi
if turn 1; then
	famfs logplay /mnt
	"$python" tests/mount/formats.py check /mnt
fi
leave_pool
