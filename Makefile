# make          the monitor, the guest kernel and the base image
# make programs the same without the kernel and the image
# make wali     the runtime for WebAssembly programs
# make dist     a wheel and a tarball, in build/dist
# make demo     boot a guest and clone it
# make check    a quick part of the tests
# make test     linters and tests; make test-all adds the longest
# make bench    speed figures against their targets
# make fuzz, make fault-sweep, make soak, make test-intel, make test-arm64, make test-hosts    the long checks
#
# KERNEL_SOURCE names a kernel tree or archive to use in place of Debian's.
# ARCH=arm64 cross-compiles, into build/arm64.

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
export KERNEL_SOURCE

include scripts/arch.mk
ifdef NEEDS_CROSS_TREE
include scripts/cross.mk
else

CFLAGS ?= -O2 -g
# A newer compiler has new warnings, which must not stop a user's build. `make test` sets this.
WERROR ?=
WARNINGS := -Wall -Wextra $(WERROR)
C_FLAGS = -std=gnu11 -D_GNU_SOURCE -isystem compat $(ARCH_INCLUDES) $(WARNINGS) $(CFLAGS)
MONITOR_INCLUDES := -iquote kvmtool -iquote build/obj
# Each mapping slows both fork(2) and KVM_CREATE_VM, and shared libraries bring many.
MONITOR_LINK ?= -static-pie
MONITOR_LIBRARIES := -ljansson -lseccomp -lxxhash $(MACHINE_LIBRARIES) -pthread -lutil
GUEST_CC = $(CC) $(C_FLAGS) -static -s -ffunction-sections -Wl,--gc-sections
BARE_METAL_ENTRY = start
BARE_METAL_CC = $(CC) -std=gnu11 $(WARNINGS) -O2 -iquote kvmtool $(ARCH_INCLUDES) -ffreestanding -nostdlib -static -fno-pie -no-pie \
	-fno-stack-protector -mgeneral-regs-only -Wl,--build-id=none $(BARE_METAL_MACHINE)
PYTHON := build/venv/bin/python

MONITOR_SOURCES := $(filter-out $(OTHER_MACHINE),$(wildcard kvmtool/*/*.c kvmtool/*/*/*.c))
MONITOR_OBJECTS := $(MONITOR_SOURCES:kvmtool/%.c=build/obj/%.o)
PORT := guest-tools/port.c $(wildcard guest-tools/*.h) $(ARCH_HEADERS) kvmtool/protocol/fork_port_abi.h
SYSTEM := $(wildcard guest-tools/system/*.[ch]) kvmtool/protocol/agent_abi.h
OVERLAY := $(addprefix build/guest/overlay/,bin/fork bin/done bin/timer-reset bin/checkpoint bin/rewind fork done reset)
GUEST_PYTHON := $(addprefix build/guest/python/,hyperfork_guest.py libhyperfork-guest.so)
BUILDER := build/lkvm-image build/guest/init $(OVERLAY) $(GUEST_PYTHON)

SETUPS := $(addprefix setup-,build kernel python test intel dist cross lab-arm64 test-arm64)

.PHONY: all programs clean $(SETUPS) FORCE
all: programs build/$(GUEST_KERNEL) build/guest/base.cpio
programs: build/lkvm $(OVERLAY)

clean:
	rm -rf build

$(SETUPS): setup-%:
	@scripts/setup $*
# Only one can use apt at a time.
setup-kernel: | setup-build
setup-python: | setup-kernel
setup-dist: | setup-python
setup-test: | setup-dist
setup-intel: | setup-test
setup-cross: | setup-intel
setup-lab-arm64: | setup-dist
setup-test-arm64: | setup-lab-arm64

build/obj/%.o: kvmtool/%.c | setup-build $(MACHINE_HEADERS)
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE -MMD -MP -c -o $@ $<

build/obj/dsdt.h: kvmtool/platform/pc/dsdt.asl kvmtool/platform/pc/layout.h kvmtool/core/x86/addresses.h | setup-build
	@mkdir -p $(@D)
	$(CC) -E -P -x c -iquote kvmtool -o build/obj/dsdt.asl $<
	iasl -we -vs -tc -p build/obj/dsdt build/obj/dsdt.asl >build/obj/dsdt.log || { cat build/obj/dsdt.log; false; }
	sed 's/^unsigned char/static const unsigned char/' build/obj/dsdt.hex >$@

build/lkvm: $(MONITOR_OBJECTS)
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(MONITOR_LINK) -o $@ $^ $(MONITOR_LIBRARIES)

-include $(MONITOR_OBJECTS:.o=.d)

# The script knows its own inputs, and touches the result only if that changes.
build/$(GUEST_KERNEL): FORCE | setup-kernel
	@guest-image/build-kernel $(@D) $${KERNEL_SOURCE:+"$$KERNEL_SOURCE"}

build/guest/overlay/bin/%: guest-tools/%.c $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< guest-tools/port.c

build/guest/overlay/fork build/guest/overlay/done: build/guest/overlay/%: | build/guest/overlay/bin/%
	ln -sf bin/$* $@

build/guest/overlay/bin/rewind: | build/guest/overlay/bin/checkpoint
	ln -sf checkpoint $@

build/guest/overlay/reset: | build/guest/overlay/bin/timer-reset
	ln -sf bin/timer-reset $@

build/guest/init: $(wildcard guest-tools/init/*.[ch]) $(SYSTEM) $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $(filter %.c,$^)

build/guest/python/libhyperfork-guest.so: $(PORT) | setup-build
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -shared -fPIC -s -o $@ guest-tools/port.c

build/guest/python/hyperfork_guest.py: guest-tools/hyperfork_guest.py
	install -Dm 644 $< $@

build/lkvm-image: $(wildcard guest-image/lkvm_image/*.py) | setup-build
	rm -rf build/obj/builder
	install -Dm 644 -t build/obj/builder/lkvm_image $^
	/usr/bin/python3 -m zipapp build/obj/builder -m lkvm_image.cli:main -p /usr/bin/python3 -o $@

build/guest/%.cpio: guest-image/recipes/%.toml $(BUILDER)
	build/lkvm-image build $< -o $@

-include guest-tools/agent.mk guest-tools/rootfs/rootfs.mk guest-tools/build-step/build-step.mk
-include guest-tools/wali/wali.mk
-include nat/nat.mk serve/serve.mk virtine/virtine.mk install/install.mk
-include experiments/experiments.mk tests/tests.mk
endif
