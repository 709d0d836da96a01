# SPDX-License-Identifier: LGPL-2.1-or-later
# Debian 11 stands in for RHEL 9 and Ubuntu 22.04: it has their libfuse, and an older gcc and glibc.

test-debian11:
	@TEST_TIMEOUT=7200 tests/run tests/debian11/suite

SOAK_TARGETS += test-debian11

.PHONY: test-debian11
