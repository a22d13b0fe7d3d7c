# What the tests need is built here, on the host, since the lab has no network and compiles slowly.
TEST_INPUTS := build/guest/python.cpio build/tests/images/base.ext4
include $(wildcard tests/*/*.mk)

C_FILES := $(shell find $(wildcard kvmtool nat serve guest-tools experiments install tests) -name '*.[ch]')
SCRIPTS = $(shell grep -rlIE '^.!/(usr/bin/env bash|bin/sh|bin/busybox sh)$$' --exclude='*.py' --exclude-dir=__pycache__ .ci scripts guest-image experiments tests)
TIDY_STAMPS := $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))

.PHONY: test test-host test-lab test-inputs lint
test: export WERROR = -Werror
test:
	@$(MAKE) --no-print-directory -j2 test-inputs
	@$(MAKE) --no-print-directory -j2 --old-file=test-inputs test-lab test-host test-intel-short lint

test-host: test-inputs
	$(PYTHON) -m pytest --ignore tests/lab tests

# LAB_TESTS='--all-routes tests/lab/test_linux.py' picks tests, and gives pytest options.
LAB_TESTS := tests/lab
# Collecting them here first saves the lab from compiling them.
test-lab: test-inputs
	@env -u PYTHONDONTWRITEBYTECODE $(PYTHON) -m pytest -qq --collect-only $(LAB_TESTS) >/dev/null || true
	scripts/lab $(PYTHON) -m pytest $(LAB_TESTS)

test-inputs: all $(TEST_INPUTS) | setup-test

build/tests/images/base.ext4: tests/build_images.py tests/image_inputs.py $(BUILDER) | setup-test
	$(PYTHON) $< $(@D)

build/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy build/obj/dsdt.h | setup-test
	@echo "TIDY $<"
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=gnu11 -D_GNU_SOURCE $(MONITOR_INCLUDES) $(TIDY_FLAGS) >$@ 2>&1 || { cat $@; false; }

lint: $(TIDY_STAMPS) | setup-test
	@clang-format --dry-run --Werror $(C_FILES) $(wildcard compat/*.h compat/*/*.h)
	shellcheck $(SCRIPTS)
	build/venv/bin/ruff check
	build/venv/bin/ruff format --check
	build/venv/bin/mypy
