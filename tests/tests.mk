# What the tests need is built here, on the host, since the lab has no network and compiles slowly.
TEST_INPUTS := build/guest/python.cpio build/tests/images/base.ext4 build/tests/images/oci.cpio
include $(wildcard tests/*/*.mk)

C_FILES := $(shell find $(wildcard kvmtool nat serve virtine guest-tools examples experiments install tests) -name '*.[ch]')
SCRIPTS = $(wildcard scripts/*.bash) $(shell grep -rlIE '^.!/(usr/bin/env bash|bin/sh|bin/busybox sh)$$' --exclude='*.py' --exclude-dir=__pycache__ .ci scripts guest-image experiments tests)
TIDY_STAMPS := $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

.PHONY: check test test-all test-host test-lab test-inputs lint quick-lint
check test test-all: export WERROR = -Werror
QUICK_TESTS = $(shell grep ^tests/ tests/check.txt)
check: PARTS = test-lab test-host quick-lint MARKS='not long' \
	LAB_TESTS='$(filter tests/lab/%,$(QUICK_TESTS))' HOST_TESTS='$(filter-out tests/lab/%,$(QUICK_TESTS))'
test: PARTS = test-lab test-host test-intel-short test-arm64-short lint MARKS='not long'
test-all: PARTS = test-lab test-host test-intel test-arm64-short lint
ifeq ($(ARCH),arm64)
check: test-arm64-short
test test-all: test-arm64
test-arm64-inputs: all $(ARM64_TEST_INPUTS) | setup-test-arm64
else
check test test-all:
	@$(MAKE) --no-print-directory -j2 test-inputs
	@$(MAKE) --no-print-directory -j2 --old-file=test-inputs $(PARTS)
endif

HOST_TESTS := --ignore tests/lab tests
test-host: test-inputs
	$(PYTHON) -m pytest -m '$(MARKS)' $(HOST_TESTS)

# LAB_TESTS='--all-routes tests/lab/test_linux.py' picks tests, and gives pytest options.
LAB_TESTS := tests/lab
# Collecting them here first saves the lab from compiling them.
test-lab: test-inputs
	@env -u PYTHONDONTWRITEBYTECODE $(PYTHON) -m pytest -qq --collect-only $(LAB_TESTS) >/dev/null || true
	scripts/lab $(PYTHON) -m pytest -m '$(MARKS)' $(LAB_TESTS)

test-inputs: all $(TEST_INPUTS) | setup-test

build/tests/images/base.ext4: guest-image/recipes/base.toml $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $< -o $@

build/tests/images/oci.cpio: tests/build_images.py tests/image_inputs.py tests/container_tools.py $(BUILDER) | setup-test
	$(PYTHON) $< $(@D)

$(filter build/tidy/virtine/% build/tidy/examples/% build/tidy/tests/virtine/% build/tidy/experiments/bench/virtines.ok \
		build/tidy/tests/fuzz/elf.ok build/tidy/tests/fuzz/syscalls.ok,$(TIDY_STAMPS)): \
		TIDY_FLAGS += $(VIRTINE_INCLUDES) -I virtine -iquote examples/virtines
$(TIDY_STAMPS): | build/obj/virtine/syscall_names.h setup-virtine

define tidy
@echo "TIDY $<"
@mkdir -p $(@D)
@clang-tidy --quiet $< -- -std=gnu11 -D_GNU_SOURCE -isystem compat $(MONITOR_INCLUDES) $(ARCH_INCLUDES) $(TIDY_FLAGS) >$@ 2>&1 || { cat $@; false; }
endef

build/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy build/obj/dsdt.h | setup-test
	$(tidy)

# arm64's own files are read with its headers. So, once more, are those that include a header of each architecture's.
TIDY_TWICE := $(addprefix build/tidy/arm64/,guest-tools/port.ok experiments/bench/floor.ok tests/linux/vector-holder.ok \
	tests/puppet/puppet.ok)
TIDY_ARM64 := $(TIDY_TWICE) $(foreach stamp,$(TIDY_STAMPS),$(if $(findstring /arm64,$(stamp))$(findstring /virt/,$(stamp)),$(stamp)))
$(TIDY_ARM64): private ARCH_INCLUDES = $(ARCH_FOLDERS:%=-iquote %/arm64) \
	--target=aarch64-linux-gnu --sysroot=build/sysroot
$(TIDY_ARM64): | setup-cross

build/tidy/arm64/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy | setup-test
	$(tidy)

lint: $(TIDY_TWICE) $(TIDY_STAMPS) quick-lint

quick-lint: | setup-test
	@clang-format --dry-run --Werror $(C_FILES) $(wildcard compat/*.h compat/*/*.h)
	shellcheck $(SCRIPTS)
	build/venv/bin/ruff check
	build/venv/bin/ruff format --check
	build/venv/bin/mypy
