#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
TREE=/usr/include ROWS=100000 SIZE=4G exec "$(dirname "$0")/programs_test.sh"
