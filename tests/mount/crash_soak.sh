#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
KILLS=1000 SEED=2 exec "$(dirname "$0")/crash_test.sh"
