# What the tests need is built here, on the host, since the lab has no network and compiles slowly.
TEST_INPUTS := build/guest/python.cpio build/tests/images/base.ext4
include $(wildcard tests/*/*.mk)

C_FILES := $(shell find $(wildcard kvmtool nat serve guest-tools experiments install tests) -name '*.[ch]')
SCRIPTS = $(wildcard scripts/*.bash) $(shell grep -rlIE '^.!/(usr/bin/env bash|bin/sh|bin/busybox sh)$$' --exclude='*.py' --exclude-dir=__pycache__ .ci scripts guest-image experiments tests)
TIDY_STAMPS := $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

.PHONY: check test test-all test-host test-lab test-inputs lint quick-lint
check test test-all: export WERROR = -Werror
QUICK_TESTS = $(shell grep ^tests/ tests/check.txt)
check: PARTS = test-lab test-host quick-lint MARKS='not long' \
	LAB_TESTS='$(filter tests/lab/%,$(QUICK_TESTS))' HOST_TESTS='$(filter-out tests/lab/%,$(QUICK_TESTS))'
test: PARTS = test-lab test-host test-intel-short lint MARKS='not long'
test-all: PARTS = test-lab test-host test-intel lint
check test test-all:
	@$(MAKE) --no-print-directory -j2 test-inputs
	@$(MAKE) --no-print-directory -j2 --old-file=test-inputs $(PARTS)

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

build/tests/images/base.ext4: tests/build_images.py tests/image_inputs.py tests/container_tools.py $(BUILDER) | setup-test
	$(PYTHON) $< $(@D)

build/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy build/obj/dsdt.h | setup-test
	@echo "TIDY $<"
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=gnu11 -D_GNU_SOURCE $(MONITOR_INCLUDES) $(TIDY_FLAGS) >$@ 2>&1 || { cat $@; false; }

lint: $(TIDY_STAMPS) quick-lint

quick-lint: | setup-test
	@clang-format --dry-run --Werror $(C_FILES) $(wildcard compat/*.h compat/*/*.h)
	shellcheck $(SCRIPTS)
	build/venv/bin/ruff check
	build/venv/bin/ruff format --check
	build/venv/bin/mypy
