#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
SEED=2 COUNT=1000000 exec "$(dirname "$0")/differential_test.sh"
