#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
STRIDE=4096 exec "$(dirname "$0")/run_test.sh"
