# SPDX-License-Identifier: LGPL-2.1-or-later
SOAK_TARGETS += soak-model
soak-model:
	@scripts/deps spin
	@TEST_TIMEOUT=3600 tests/run tests/model/commit_soak.sh

.PHONY: soak-model
