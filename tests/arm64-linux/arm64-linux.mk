# make test-arm64    the lab's tests on arm64, but for those in left-out.txt; then some again on 16 KiB pages
#
# ARM64_TESTS='tests/lab/test_linux.py -k vector' picks others, and ARM64_16K_TESTS= leaves the second part out.

ARM64_TESTS += $(wildcard tests/arm64-linux/*.py) tests/lab tests/test_confine.py
ARM64_16K_TESTS += $(patsubst %,tests/lab/test_%.py,reset reset_linux save migrate)
ARM64_LEFT_OUT = $(shell awk '/^tests/ { file = $$1; if ($$2) print "--ignore=" file } \
	/^ / { print "--deselect=" file "::" $$1 }' tests/arm64-linux/left-out.txt)
ARM64_PYTEST = $(PYTHON) -m pytest -m '$(MARKS)' $(ARM64_LEFT_OUT:%='%')

# The bare-metal guests that both architectures run.
PORTABLE_GUESTS := $(addprefix build/tests/,puppet.elf scribbler.elf disk/counter.elf faults/scribe.elf)
$(PORTABLE_GUESTS): $(ARCH_HEADERS)

ARM64_TEST_INPUTS += $(PORTABLE_GUESTS) build/dist build/guest/python.cpio $(addprefix build/tests/,workloads.cpio \
	agent/peer.cpio agent/peer.ext4 net.cpio devices.cpio share-workload confine/prisoner faults/saboteur \
	$(addprefix disk/,guest.cpio lkvm-slow append) serve/servers.ext4 serve/handler.ext4 \
	$(addprefix services/,user.cpio user.ext4 names.cpio names.ext4 busybox-init.ext4 lkvm-stepped) \
	$(addprefix sdk/,wheel/hyperfork/py.typed git/hyperfork/py.typed prefix/bin/lkvm) \
	images/base.ext4 install/staged.ok install/unpacked.ok)

.PHONY: test-arm64 test-arm64-inputs
ifeq ($(ARCH),arm64)
test-arm64 test-arm64-inputs: export WERROR = -Werror
test-arm64: test-arm64-inputs
	@env -u PYTHONDONTWRITEBYTECODE $(ARM64_PYTEST) -qq --collect-only $(ARM64_TESTS) >/dev/null || true
	scripts/lab $(ARM64_PYTEST) $(ARM64_TESTS)
	$(if $(ARM64_16K_TESTS),LAB_PAGES=16k scripts/lab $(ARM64_PYTEST) $(ARM64_16K_TESTS))
else
test-arm64 test-arm64-inputs:
	@$(MAKE) ARCH=arm64 $@
endif
