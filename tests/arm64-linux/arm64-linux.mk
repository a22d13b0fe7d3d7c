# make test-arm64    the lab's tests that tests/arm64-linux/tests.txt lists, on arm64; then some again on 16 KiB pages
#
# ARM64_TESTS='tests/lab/test_linux.py -k vector' picks others, and ARM64_16K_TESTS= leaves the second part out.

ARM64_TESTS += $(shell grep ^tests/ tests/arm64-linux/tests.txt | cut -d' ' -f1)
ARM64_16K_TESTS += $(shell grep '^tests/.* 16k$$' tests/arm64-linux/tests.txt | cut -d' ' -f1)
ARM64_TEST_INPUTS += build/guest/python.cpio $(addprefix build/tests/,workloads.cpio agent/peer.cpio agent/peer.ext4 \
	net.cpio devices.cpio disk/guest.cpio disk/append disk/lkvm-slow share-workload confine/prisoner \
	services/user.cpio services/user.ext4 install/staged.ok install/unpacked.ok)
ARM64_TEST_INPUTS += $(PORTABLE_GUESTS)

# The bare-metal guests that both architectures run.
PORTABLE_GUESTS := $(addprefix build/tests/,puppet.elf scribbler.elf disk/counter.elf faults/scribe.elf)
$(PORTABLE_GUESTS): $(ARCH_HEADERS)

.PHONY: test-arm64 test-arm64-inputs
ifeq ($(ARCH),arm64)
test-arm64 test-arm64-inputs: export WERROR = -Werror
test-arm64: test-arm64-inputs
	@env -u PYTHONDONTWRITEBYTECODE $(PYTHON) -m pytest -qq --collect-only $(ARM64_TESTS) >/dev/null || true
	scripts/lab $(PYTHON) -m pytest -m 'not x86' $(ARM64_TESTS)
	$(if $(ARM64_16K_TESTS),LAB_PAGES=16k scripts/lab $(PYTHON) -m pytest -m 'not x86' $(ARM64_16K_TESTS))

else
test-arm64 test-arm64-inputs:
	@$(MAKE) --no-print-directory ARCH=arm64 $@
endif
