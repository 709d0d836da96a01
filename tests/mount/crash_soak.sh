#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
ROUNDS=200 SEED=2 exec "$(dirname "$0")/crash_test.sh"
