# make test-arm64-short    what `make test` runs of arm64: bare-metal guests, which need no kernel

ARM64_BARE_METAL := build/tests/arm64/state.elf build/tests/arm64/lkvm-forgetful
ARM64_TEST_INPUTS += $(ARM64_BARE_METAL)
ARM64_TESTS += tests/arm64
ARM64_16K_TESTS += $(patsubst %,tests/arm64/test_arm64_%.py,state machine saved)

.PHONY: test-arm64-short
ifeq ($(ARCH),arm64)
# The architecture's version lets the assembler take pointer authentication, which the guest tests for first.
build/tests/arm64/state.elf: $(wildcard tests/arm64/guest/*) kvmtool/platform/virt/layout.h \
		kvmtool/core/arm64/addresses.h kvmtool/protocol/fork_port_abi.h | setup-build
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(WARNINGS) -iquote kvmtool -ffreestanding -mgeneral-regs-only -mstrict-align \
		-march=armv8.3-a -mbranch-protection=none -fno-stack-protector -fno-pie -nostdlib -static \
		-Wl,-Ttext-segment=0x40100000,-e,start,-z,noexecstack -o $@ $(filter %.c %.S,$^)

build/tests/arm64/lkvm-forgetful: tests/arm64/forgetful.c $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE $(MONITOR_LINK) -o $@ $^ $(MONITOR_LIBRARIES) \
		-Wl,--wrap=ioctl,--wrap=vcpu_enter,--wrap=arch_rewind_cpu,--wrap=dirty_collect_bitmaps

test-arm64-short: build/lkvm $(ARM64_BARE_METAL) | setup-lab-arm64
	scripts/lab $(PYTHON) -m pytest -m 'not long' tests/arm64
else
test-arm64-short:
	@$(MAKE) --no-print-directory ARCH=arm64 $@
endif
