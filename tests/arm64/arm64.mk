# SPDX-License-Identifier: LGPL-2.1-or-later
# `make arm64` cross-builds user space into $(B)/arm64; `make test-arm64` runs it under qemu-user.

ARM64_ROOT := $(abspath $(B)/arm64-root)
ARM64_UNIT_TESTS := $(UNIT_TESTS:$(B)/%=$(B)/arm64/%)

arm64:
	@scripts/deps gcc-aarch64-linux-gnu qemu-user
	@tests/arm64/sysroot $(ARM64_ROOT)
	@PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) \
		PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig \
		$(MAKE) -j$(JOBS) B=$(B)/arm64 CC='aarch64-linux-gnu-gcc --sysroot=$(ARM64_ROOT)' \
		AR=aarch64-linux-gnu-ar all $(ARM64_UNIT_TESTS)

test-arm64: export QEMU_LD_PREFIX := $(ARM64_ROOT)
# qemu-user 7.2 announces DC CVAP on its default CPU, and then traps libpmem's use of it.
test-arm64: export QEMU_CPU := cortex-a72
test-arm64: all arm64
	@TEST_TIMEOUT=3600 TEST_EMULATOR=qemu-aarch64 tests/run --label arm64 $(ARM64_UNIT_TESTS)
	@tests/run tests/arm64/exchange_test.sh

SOAK_TARGETS += test-arm64

.PHONY: arm64 test-arm64
