#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
COUNT=100000 RACE_SECONDS=20 exec "$(dirname "$0")/hand_over_test.sh"
