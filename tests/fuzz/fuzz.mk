# make fuzz [FUZZ_SECONDS=600] [FUZZ_TARGETS='9p agent']; see docs/internals/fuzzing.md.
FUZZ_SECONDS ?= 600
FUZZ_ALL := 9p agent control elf loader machine saved syscalls
FUZZ_TARGETS ?= $(FUZZ_ALL) wali
FUZZ := build/fuzz
FUZZERS := $(FUZZ_ALL:%=$(FUZZ)/%)

# The monitor is compiled with sanitizers once, for the fuzzers and for the lab alike.
SANITIZED := build/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZE = clang $(C_FLAGS) -O1 -gline-tables-only -fno-omit-frame-pointer $(SANITIZERS)
# A host that randomizes addresses widely can put a PIE where older ASan runtimes keep their heap.
SANITIZE_LINK = $(SANITIZE) -no-pie
SANITIZED_OBJECTS := $(MONITOR_OBJECTS:build/obj/%=$(SANITIZED)/obj/%)

TEST_INPUTS += $(FUZZERS) $(SANITIZED)/lkvm

define sanitize
@mkdir -p $(@D)
@echo "SANITIZE $<"
@$(SANITIZE) $(1) $(MONITOR_INCLUDES) -MMD -MP -c -o $@ $<
endef

$(SANITIZED)/obj/%.o: kvmtool/%.c | setup-test build/obj/dsdt.h
	$(call sanitize,-fsanitize=fuzzer-no-link -Wno-missing-field-initializers)

$(SANITIZED)/lkvm: $(SANITIZED_OBJECTS)
	@echo "LD $@"
	@$(SANITIZE_LINK) -o $@ $^ $(MONITOR_LIBRARIES)
	@ln -sf ../lkvm-nat ../lkvm-image ../guest $(@D)

$(SANITIZED)/monitor.a: $(SANITIZED_OBJECTS)
	@rm -f $@
	@ar rcsT $@ $^

$(FUZZ)/obj/%.o: tests/fuzz/%.c | setup-test
	$(call sanitize)

# The monitor has a complain() too.
$(FUZZ)/obj/guest/%.o: guest-tools/agent/%.c | setup-test
	$(call sanitize,-fsanitize=fuzzer-no-link -Dcomplain=agent_complain)

$(FUZZ)/obj/guest/%.o: guest-tools/system/%.c | setup-test
	$(call sanitize,-fsanitize=fuzzer-no-link)

$(FUZZ)/obj/virtine/%.o: virtine/%.c | setup-test build/obj/virtine/syscall_names.h
	$(call sanitize,-fsanitize=fuzzer-no-link -Wno-missing-field-initializers $(VIRTINE_INCLUDES))

$(FUZZ)/obj/virtine.a: $(patsubst %.c,$(FUZZ)/obj/%.o,$(wildcard virtine/linux/*.c virtine/vm/*.c)) \
		build/obj/virtine/vm/supervisor_code.o
	@rm -f $@
	@ar qcsT $@ $^

$(FUZZERS): $(FUZZ)/%: $(patsubst %,$(FUZZ)/obj/%.o,% canary fuzz leftovers scratch) $(SANITIZED)/monitor.a
	@echo "LD $@"
	@$(SANITIZE_LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) $(SANITIZED)/monitor.a $(MONITOR_LIBRARIES) \
		$$(nm $(filter %.o,$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

$(FUZZ)/agent: $(patsubst %,$(FUZZ)/obj/guest/%.o,account command exec files frame get hand_over journal listener order \
	owner parameters processes put relay server session settings supervisor tunnel)
$(FUZZ)/elf $(FUZZ)/syscalls: $(FUZZ)/obj/virtine.a
$(FUZZ)/obj/elf.o $(FUZZ)/obj/syscalls.o: C_FLAGS += -iquote virtine -Wno-missing-field-initializers
$(FUZZ)/saved: $(FUZZ)/obj/parts.o
$(FUZZ)/control $(FUZZ)/machine $(FUZZ)/saved: $(patsubst %,$(FUZZ)/obj/%.o,driver keeper kvm peers stage)

.PHONY: fuzz
fuzz: $(FUZZ_TARGETS:%=$(FUZZ)/%)
	@$(PYTHON) tests/fuzz/fuzzers.py fuzz --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

-include $(SANITIZED_OBJECTS:.o=.d) $(wildcard $(FUZZ)/obj/*.d $(FUZZ)/obj/guest/*.d $(FUZZ)/obj/virtine/*/*.d)
