#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
MIB=1024 exec "$(dirname "$0")/cache_test.sh"
