# Which architecture is being built, and with what. ARCH is x86_64 or arm64, and by default the host's.

canonical_arch = $(patsubst aarch64,arm64,$(patsubst amd64,x86_64,$(patsubst x86,x86_64,$(1))))
HOST_ARCH := $(call canonical_arch,$(shell uname -m))
ARCH := $(HOST_ARCH)
override ARCH := $(call canonical_arch,$(ARCH))

ifeq ($(ARCH),x86_64)
OTHER_MACHINE := kvmtool/core/arm64/% kvmtool/platform/virt/%
MACHINE_HEADERS := build/obj/dsdt.h
GUEST_KERNEL := guest/bzImage
BARE_METAL_MACHINE = -mno-red-zone -Wl,-Ttext-segment=0x100000,-e,$(BARE_METAL_ENTRY)
else ifeq ($(ARCH),arm64)
OTHER_MACHINE := kvmtool/core/x86/% kvmtool/platform/pc/%
MACHINE_LIBRARIES := -lfdt -lz
GUEST_KERNEL := guest/Image
# KVM cannot decode an access to a device that also changes its address register.
BARE_METAL_MACHINE = -fno-auto-inc-dec -Wl,-Ttext-segment=0x40100000,-e,boot,--defsym=guest_entry=$(BARE_METAL_ENTRY)
export ARCH
else
$(error ARCH is '$(ARCH)'; say x86_64 or arm64)
endif

# Outside the monitor, a header that differs between architectures has one name, in a folder for each.
ARCH_FOLDERS := guest-tools/arch experiments/bench/arch tests/arch
ARCH_INCLUDES = $(ARCH_FOLDERS:%=-iquote %/$(ARCH))
ARCH_HEADERS := $(wildcard $(ARCH_FOLDERS:%=%/$(ARCH)/*.h))

# A cross build runs these same rules in a copy of the checkout; see scripts/cross-tree.
ifneq ($(ARCH),$(HOST_ARCH))
ifneq ($(ARCH),arm64)
$(error ARCH=$(ARCH) needs a host of that kind; only arm64 can be cross-compiled)
else ifeq ($(filter %/build/cross/arm64,$(CURDIR)),)
NEEDS_CROSS_TREE := yes
else
export CROSS_COMPILE := aarch64-linux-gnu-
export SYSROOT := $(CURDIR)/build/sysroot
export LAB := arm64
override CC := $(CROSS_COMPILE)gcc --sysroot=build/sysroot
override AR := $(CROSS_COMPILE)ar
endif
endif
