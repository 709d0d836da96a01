# SPDX-License-Identifier: LGPL-2.1-or-later
# libFuzzer targets. `make test` gives each a few seconds, and `make soak` thirty minutes.

FUZZ := $(B)/fuzz
FUZZ_FLAGS := -std=gnu11 -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_LIMITS := -seed=1 -timeout=5 -malloc_limit_mb=256 -max_len=4096 -verbosity=0 -print_funcs=0 \
	-print_final_stats=1 -artifact_prefix=$(FUZZ)/

$(B)/obj/fuzz/%.o: %.c | $(B)/obj/checked
	$(call say,CC)
	$(Q)clang $(ALL_CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(FUZZ)/image: private LDLIBS += $(SKIP_WAITS)
$(FUZZ)/image: $(B)/obj/fuzz/tests/unit/skip_waits.o
$(FUZZ)/image $(FUZZ)/records: $(FUZZ)/%: $(B)/obj/fuzz/tests/fuzz/%.o $(LIB_SRC:%.c=$(B)/obj/fuzz/%.o)
	$(call say,LD)
	$(Q)clang $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LDLIBS)

$(FUZZ)/seed: $(call objects,tests/fuzz/seed.c) $(B)/libfamfs-internal.a
	$(LINK)

fuzzers: $(FUZZ)/image $(FUZZ)/records $(FUZZ)/seed
	@mkdir -p $(FUZZ)/image.corpus $(FUZZ)/records.corpus
	@$(FUZZ)/seed >$(FUZZ)/records.corpus/seed

test-fuzz: FUZZ_SECONDS := 5
soak-fuzz: FUZZ_SECONDS := 1800
test-fuzz soak-fuzz:
	@$(MAKE) -j$(JOBS) fuzzers
	@printf '%s\n' image records | xargs -P$(JOBS) -I{} \
		env $(FUZZ)/{} $(FUZZ_LIMITS) -max_total_time=$(FUZZ_SECONDS) $(FUZZ)/{}.corpus

TEST_TARGETS += test-fuzz
SOAK_TARGETS += soak-fuzz
.PHONY: fuzzers soak-fuzz test-fuzz
