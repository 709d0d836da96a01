# SPDX-License-Identifier: LGPL-2.1-or-later
# libFuzzer targets. `make test-fuzz` gives each a few seconds, and `make soak` thirty minutes.

FUZZ := $(B)/fuzz
FUZZ_FLAGS := -std=gnu11 -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_LIMITS := -seed=1 -timeout=5 -malloc_limit_mb=256 -max_len=4096 -verbosity=0 -print_funcs=0 \
	-print_final_stats=1 -artifact_prefix=$(FUZZ)/

$(B)/obj/fuzz/%.o: %.c | $(B)/obj/checked
	$(call say,CC)
	$(Q)clang $(ALL_CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(FUZZ)/image: private LDLIBS += $(SKIP_WAITS) -Wl,--wrap=machine_block_signals
$(FUZZ)/image: $(B)/obj/fuzz/tests/unit/skip_waits.o
$(FUZZ)/image $(FUZZ)/records: $(FUZZ)/%: $(B)/obj/fuzz/tests/fuzz/%.o $(LIB_SRC:%.c=$(B)/obj/fuzz/%.o)
	$(call say,LD)
	$(Q)clang $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LDLIBS)

$(FUZZ)/seed: $(call objects,tests/fuzz/seed.c) $(B)/libfamfs-internal.a
	$(LINK)

fuzzers: $(FUZZ)/image $(FUZZ)/records $(FUZZ)/seed
	@mkdir -p $(FUZZ)/image.corpus $(FUZZ)/records.corpus
	@$(FUZZ)/seed >$(FUZZ)/records.corpus/seed
	@printf '\124\6\10\6\0\0\0\0' >$(FUZZ)/image.corpus/hub-on-no-device
	@printf '\221QQQQQ\0Q\0\17\0\7E' >$(FUZZ)/image.corpus/log-past-the-end

test-fuzz: FUZZ_SECONDS := 5
soak-fuzz: FUZZ_SECONDS := 1800
test-fuzz soak-fuzz:
	@$(MAKE) -j$(JOBS) fuzzers
	@printf '%s\n' image records | xargs -P$(JOBS) -I{} \
		env $(FUZZ)/{} $(FUZZ_LIMITS) -max_total_time=$(FUZZ_SECONDS) $(FUZZ)/{}.corpus

SOAK_TARGETS += soak-fuzz
.PHONY: fuzzers soak-fuzz test-fuzz
