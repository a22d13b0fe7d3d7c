# make wali-conformance SUITE=DIR    runs a copy of the tests of WALI's authors in the lab

WALI_TESTS := build/tests/wali
WALI_MODULES := $(patsubst %,$(WALI_TESTS)/%.wasm,calls guards jumps jumps-O0 mappings processes server signals)
WALI_TEST_INPUTS := build/hyperfork-wali $(WALI_GUEST) $(WALI_MODULES) $(WALI_TESTS)/guest.cpio
TEST_INPUTS += $(WALI_TEST_INPUTS) build/fuzz/wali
ARM64_TEST_INPUTS += $(WALI_TEST_INPUTS)
ARM64_TESTS += tests/test_wali.py tests/lab/test_wali_guest.py

# As WALI's toolchain links: the memory is shared and is the module's own, and its table is not exported.
WASM_FLAGS := --target=wasm32 -ffreestanding -matomics -mbulk-memory -mmutable-globals
WASM_CC = clang $(WASM_FLAGS) -std=gnu11 $(WARNINGS) -nostdlib -Wl,--shared-memory,--max-memory=2147483648

.PHONY: setup-wali-tests wali-conformance
setup-wali-tests: | $(if $(CROSS_COMPILE),setup-wali-cross,setup-test)
	@scripts/setup wali-tests

$(WALI_TESTS)/%.wasm: tests/wali/%.c tests/wali/module.h | setup-wali-tests
	@mkdir -p $(@D)
	$(WASM_CC) -O2 -msimd128 -o $@ $<

$(WALI_TESTS)/%-O0.wasm: tests/wali/%.c tests/wali/module.h | setup-wali-tests
	@mkdir -p $(@D)
	$(WASM_CC) -O0 -o $@ $<

$(WALI_TESTS)/guest.cpio: tests/wali/guest.toml $(WALI_MODULES) $(WALI_GUEST) $(BUILDER)
	build/lkvm-image build $< -o $@

build/tidy/tests/wali/%.ok: TIDY_FLAGS = $(WASM_FLAGS)

# The linker's --wrap puts the fuzzer in the kernel's place.
build/fuzz/obj/wali/%.o: guest-tools/wali/%.c | setup-test
	$(call sanitize,-fsanitize=fuzzer-no-link)

build/fuzz/wali: build/fuzz/obj/wali.o $(filter-out %/main.o,$(WALI_OBJECTS:build/%=build/fuzz/%)) $(WASMTIME)
	@echo "LD $@"
	@$(SANITIZE_LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) -Wl,--wrap=kernel_call $(WALI_LIBRARIES) \
		-Wl,-rpath,'$$ORIGIN/../obj/wali'

-include $(wildcard build/fuzz/obj/wali/*.d)

wali-conformance: export SUITE := $(SUITE)
wali-conformance: all wali | setup-python
	@CC='$(CC)' tests/wali/conformance
