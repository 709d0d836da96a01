# SPDX-License-Identifier: LGPL-2.1-or-later
#
#   make          the library and the programs, in build/
#   make module   famfs.ko
#   make demo     two guests share a data set
#   make test     every test, guests included; `make test-user` leaves those out
#   make lint     formatting and static checks
#   make soak     the long runs
#   make bench    the benchmarks; ROWS='copy tree' chooses some
#   make wheel    the Python package, with the libraries that it needs inside
#   make install  with PREFIX and DESTDIR; also `uninstall`
#
# Each kmod/*.mk and tests/*/*.mk is included. They add to these lists:
#
#   TEST_PROGRAMS   built before any test runs. $(call objects,SOURCES) names object
#                   files, and $(LINK) is the recipe that makes a program of them.
#   TESTS           executables that tests/run runs, with the build directory in $B
#   ASAN_TESTS      the same, in a build with ASan and UBSan, and with TEST_BRIEF=1
#   TSAN_TESTS      the same, with TSan; only `all`, these and TSAN_PROGRAMS are built there
#   SOAK_TESTS      the same, for `make soak`
#   TEST_TARGETS, SOAK_TARGETS, LINT_TARGETS
#                   make targets. One that runs its tests through tests/run has them
#                   counted one by one; any other counts as one test.

B ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
JOBS ?= $(shell nproc)
# Two more, as tests often wait.
TEST_JOBS ?= $(shell expr $(JOBS) + 2)
VERSION := $(shell sed -n 's/^.define FAMFS_VERSION "\(.*\)"/\1/p' user/include/famfs.h)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all

# Before pkg-config is asked anything.
ifneq ($(filter demo test lint soak bench,$(MAKECMDGOALS)),)
$(shell scripts/deps >&2)
ifneq ($(.SHELLSTATUS),0)
$(error scripts/deps could not install what is missing)
endif
endif

LIB_PKGS := libpmem libdaxctl uuid blkid libkmod libxxhash
CLI_PKGS := fuse3 json-c mount
PKG_CFLAGS := $(patsubst -I%,-isystem %,\
	$(shell $(PKG_CONFIG) --silence-errors --cflags $(LIB_PKGS) $(CLI_PKGS)))
LIB_LIBS := $(shell $(PKG_CONFIG) --silence-errors --libs $(LIB_PKGS)) -pthread
CLI_LIBS = $(shell $(PKG_CONFIG) --libs $(CLI_PKGS))

SAN_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CPPFLAGS = -D_GNU_SOURCE -include user/base/compat.h -iquote cli -Iuser -Iuser/include \
	-Ikmod/uapi $(PKG_CFLAGS) $(CPPFLAGS)
# gcc 10 takes a compound literal in a designated initializer for the end of the designators.
ALL_CFLAGS = -std=gnu11 -fPIC -fno-semantic-interposition -pthread -Wall -Wextra -Werror \
	-Wno-missing-field-initializers $(SAN_FLAGS) $(CFLAGS)
LDLIBS = $(LIB_LIBS)

Q := $(if $(V),,@)
say = @mkdir -p $(@D) $(if $(V),,&& printf '  %-4s %s\n' $(1) $@)
objects = $(patsubst %.c,$(B)/obj/%.o,$(1))
define LINK
$(call say,LD)
$(Q)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) \
	-Wl,--as-needed $(LDLIBS) -ldl
endef

$(B)/obj/%.o: %.c | $(B)/obj/checked
	$(call say,CC)
	$(Q)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(B)/obj/checked:
	@$(PKG_CONFIG) --print-errors --exists $(LIB_PKGS) || \
		{ echo 'Run scripts/deps to install what is missing.' >&2; exit 1; }
	@mkdir -p $(@D) && touch $@

# ---- The library and the programs ----

LIB_SRC := $(wildcard $(patsubst %,user/%/*.c,base pool format hosts log format1 catalog fs file cache admin))
CLI_SRC := $(wildcard cli/*.c cli/*/*.c user/mount/*.c user/mount/*/*.c user/queue/*.c)
ALIASES := $(B)/mkfs.famfs $(B)/fsck.famfs $(B)/mount.famfs
PROGRAMS := $(B)/famfs $(ALIASES)

all: $(PROGRAMS) $(B)/libfamfs.a $(B)/libfamfs.so $(B)/famfs.pc

# One object, so that the library's inner names can be hidden from a program that links it.
$(B)/libfamfs.a: $(call objects,$(LIB_SRC))
	$(call say,AR)
	$(Q)$(CC) -r -nostdlib -o $(B)/obj/libfamfs.o $^
	$(Q)$(shell $(CC) -print-prog-name=objcopy) -w -G 'famfs_*' $(B)/obj/libfamfs.o
	$(Q)rm -f $@ && $(AR) qcs $@ $(B)/obj/libfamfs.o

# For tests, which reach inside.
$(B)/libfamfs-internal.a: $(call objects,$(LIB_SRC))
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(B)/libfamfs.so.1: private LDLIBS += -shared -Wl,-soname,libfamfs.so.1 \
	-Wl,--version-script=user/libfamfs.map
$(B)/libfamfs.so.1: $(call objects,$(LIB_SRC)) user/libfamfs.map
	$(LINK)

$(B)/libfamfs.so: $(B)/libfamfs.so.1
	$(Q)ln -sf $(<F) $@

LIBDIR ?= $(PREFIX)/lib
# A prefix given from the checkout, such as ../famfs, must not lead through it.
absolute = $(shell realpath -ms '$(1)/')
PC_FILE = sed -e 's|@PREFIX@|$(call absolute,$(PREFIX))|; s|@LIBDIR@|$(call absolute,$(LIBDIR))|' \
	-e 's|@VERSION@|$(VERSION)|; s|@REQUIRES@|$(LIB_PKGS)|' packaging/famfs.pc.in
$(B)/famfs.pc: packaging/famfs.pc.in user/include/famfs.h
	$(call say,GEN)
	$(Q)$(PC_FILE) >$@

$(B)/famfs: private LDLIBS += $(CLI_LIBS)
$(B)/famfs: $(call objects,$(CLI_SRC)) $(B)/libfamfs.a
	$(LINK)

$(ALIASES): $(B)/famfs
	$(Q)ln -sf famfs $@

# ---- Test programs ----

UNIT_SRC := $(wildcard tests/unit/*_test.c)
UNIT_TESTS := $(UNIT_SRC:%.c=$(B)/%)
$(UNIT_TESTS): private LDLIBS += $(shell $(PKG_CONFIG) --silence-errors --libs cmocka)
$(UNIT_TESTS): $(B)/%: $(B)/obj/%.o $(B)/libfamfs-internal.a \
		$(call objects,$(filter-out $(UNIT_SRC),$(wildcard tests/unit/*.c)))
	$(LINK)

ONE_FILE := $(patsubst %.c,$(B)/%,$(wildcard examples/*.c tests/bench/*.c tests/mount/*.c))
$(ONE_FILE): private LDLIBS += -lm
$(ONE_FILE): $(B)/%: $(B)/obj/%.o $(B)/libfamfs.a
	$(LINK)

SCRIPT_TESTS := $(sort $(wildcard tests/cli/*_test.sh tests/mount/*_test.sh))
TEST_PROGRAMS := $(UNIT_TESTS) $(ONE_FILE)
TESTS := $(UNIT_TESTS) $(SCRIPT_TESTS)
ASAN_TESTS := $(UNIT_TESTS) $(SCRIPT_TESTS)
TSAN_TESTS := $(filter %/threads_test,$(UNIT_TESTS)) \
	$(patsubst %,tests/mount/%_test.sh,append databases differential flock random)
TSAN_PROGRAMS := $(B)/tests/mount/random_ops
SOAK_TESTS := $(sort $(wildcard tests/cli/*_soak.sh tests/mount/*_soak.sh))
TEST_TARGETS := test-plain test-asan test-tsan
SOAK_TARGETS := soak-user
LINT_TARGETS := lint-format lint-tidy lint-shell lint-python

include $(sort $(wildcard kmod/*.mk user/*/*.mk tests/*/*.mk packaging/*.mk))

# ---- Running ----

export B
RUN_TARGETS = +@MAKE='$(MAKE)' tests/run --targets

test-programs: all $(TEST_PROGRAMS)

test:
	$(RUN_TARGETS) $(sort $(TEST_TARGETS) test-vm-brief)
test-user:
	$(RUN_TARGETS) $(TEST_TARGETS)
soak:
	$(RUN_TARGETS) $(sort $(SOAK_TARGETS) soak-vm)
lint:
	$(RUN_TARGETS) $(sort $(LINT_TARGETS) lint-kmod)
bench:
	@$(MAKE) -j$(JOBS) all $(ONE_FILE) >/dev/null
	@tests/bench/bench.py $(ROWS)

test-plain:
	@$(MAKE) -j$(JOBS) test-programs
	@TEST_JOBS=$(TEST_JOBS) tests/run $(TESTS)
test-asan:
	@$(MAKE) -j$(JOBS) B=$(B)/asan SANITIZE=address,undefined CFLAGS='-O1 -g' test-programs
	@B=$(B)/asan TEST_JOBS=$(TEST_JOBS) TEST_BRIEF=1 \
		tests/run --label asan $(ASAN_TESTS:$(B)/%=$(B)/asan/%)
test-tsan:
	@$(MAKE) -s -j$(JOBS) B=$(B)/tsan SANITIZE=thread CFLAGS='-O1 -g' all \
		$(patsubst $(B)/%,$(B)/tsan/%,$(TSAN_TESTS) $(TSAN_PROGRAMS))
	@B=$(B)/tsan TEST_JOBS=$(TEST_JOBS) TEST_BRIEF=1 \
		tests/run --label tsan $(TSAN_TESTS:$(B)/%=$(B)/tsan/%)
soak-user:
	@$(MAKE) -j$(JOBS) test-programs
	@TEST_TIMEOUT=14400 tests/run $(SOAK_TESTS)

USER_C := $(shell find cli user examples python tests -name '*.c' 2>/dev/null | sort)
USER_H := $(shell find cli user examples python tests -name '*.h' 2>/dev/null | sort)

lint-format:
	@clang-format --dry-run -Werror $(USER_C) $(USER_H) $(wildcard kmod/*.[ch] kmod/uapi/*.h)
lint-tidy:
	@$(MAKE) -s -k -j$(JOBS) -O $(USER_C:%.c=$(B)/tidy/%.ok)
# The analyser's own bound on the paths of one function makes it three times as slow.
$(B)/tidy/%.ok: %.c $(USER_H) $(wildcard kmod/uapi/*.h) .clang-tidy
	@clang-tidy --quiet $< -- $(ALL_CPPFLAGS) -std=gnu11 -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=40000
	@mkdir -p $(@D) && touch $@
lint-shell:
	@grep -rlE '^#!.*[/ ](ba)?sh$$|^# shellcheck shell=' .ci scripts tests kmod packaging | \
		xargs -P$(JOBS) -n16 shellcheck -x -P SCRIPTDIR
lint-python:
	@mypy --strict --cache-dir=$(B)/mypy --no-site-packages --ignore-missing-imports \
		--no-error-summary setup.py python/famfs $(shell find examples tests -name '*.py')

clean:
	rm -rf $(filter-out $(B)/vm $(B)/kernels,$(wildcard $(B)/*))

.PHONY: all bench clean lint lint-format lint-python lint-shell lint-tidy soak soak-user test \
	test-asan test-plain test-programs test-tsan test-user

-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
