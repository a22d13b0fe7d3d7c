# make test-arm64    the tests that tests/arm64-linux/tests.txt lists, on arm64; then some again on 16 KiB pages
#
# ARM64_TESTS='tests/lab/test_linux.py -k vector' picks others, and ARM64_16K_TESTS= leaves the second part out.

ARM64_LIST := tests/arm64-linux/tests.txt
ARM64_TESTS += $(shell awk '/^tests/ { print $$1 }' $(ARM64_LIST))
ARM64_16K_TESTS += $(shell awk '/^tests/ && $$2 == "16k" { print $$1 }' $(ARM64_LIST))
ARM64_LEFT_OUT = $(shell awk '/^tests/ { file = $$1 } /^ / { print file "::" $$1 }' $(ARM64_LIST))
ARM64_PYTEST = $(PYTHON) -m pytest -m '$(MARKS)' $(ARM64_LEFT_OUT:%='--deselect=%')

# The bare-metal guests that both architectures run.
PORTABLE_GUESTS := $(addprefix build/tests/,puppet.elf scribbler.elf disk/counter.elf faults/scribe.elf)
$(PORTABLE_GUESTS): $(ARCH_HEADERS)

ARM64_TEST_INPUTS += $(PORTABLE_GUESTS) build/dist build/guest/python.cpio $(addprefix build/tests/,workloads.cpio \
	agent/peer.cpio agent/peer.ext4 net.cpio devices.cpio disk/guest.cpio share-workload confine/prisoner \
	services/user.cpio install/staged.ok install/unpacked.ok)

.PHONY: test-arm64 test-arm64-inputs
ifeq ($(ARCH),arm64)
test-arm64 test-arm64-inputs: export WERROR = -Werror
test-arm64: test-arm64-inputs
	@env -u PYTHONDONTWRITEBYTECODE $(PYTHON) -m pytest -qq --collect-only $(ARM64_TESTS) >/dev/null || true
	scripts/lab $(ARM64_PYTEST) $(ARM64_TESTS)
	$(if $(ARM64_16K_TESTS),LAB_PAGES=16k scripts/lab $(ARM64_PYTEST) $(ARM64_16K_TESTS))
else
test-arm64 test-arm64-inputs:
	@$(MAKE) ARCH=arm64 $@
endif
