TEST_INPUTS += build/tests/state.elf build/tests/lkvm-forgetful

STATE_GUEST := $(filter-out %/forgetful.c,$(wildcard tests/state/*.[cS]))

# The compiler must leave the vector registers to the scenarios, and the stack below RSP to interrupts.
build/tests/state.elf: $(STATE_GUEST) $(wildcard tests/state/*.h) kvmtool/platform/pc/layout.h kvmtool/core/x86/addresses.h | setup-build
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(WARNINGS) -iquote kvmtool -ffreestanding -mgeneral-regs-only -mno-red-zone \
		-fno-stack-protector -fcf-protection=none -fno-pie --param=min-pagesize=0 \
		-nostdlib -static -Wl,-Ttext-segment=0x100000,-z,noexecstack -o $@ $(STATE_GUEST)

build/tests/lkvm-forgetful: tests/state/forgetful.c $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE $(MONITOR_LINK) -Wl,--wrap=ioctl,--wrap=getrandom \
		-o $@ $^ $(MONITOR_LIBRARIES)
