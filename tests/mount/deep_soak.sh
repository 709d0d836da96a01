#!/bin/sh
# SPDX-License-Identifier: LGPL-2.1-or-later
DEPTH=30000 exec "$(dirname "$0")/deep_test.sh"
