#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
SEED=2 KILLS=200 exec "$(dirname "$0")/databases_test.sh"
