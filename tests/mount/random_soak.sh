#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
for seed in {2..11}; do
	SEED=$seed "$(dirname "$0")/random_test.sh" || exit
done
