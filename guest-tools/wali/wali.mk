# make wali    build/hyperfork-wali, and the copy of it that images get; see docs/reference/wali.md

WALI_SOURCES := $(wildcard guest-tools/wali/*.c)
WALI_OBJECTS := $(WALI_SOURCES:guest-tools/%.c=build/obj/%.o)
WASMTIME := build/obj/wali/libwasmtime.so
WALI_GUEST := build/guest/wali
WALI_LIBRARIES := -L$(dir $(WASMTIME)) -lwasmtime -pthread
# A system call passes through four files.
WALI_FLAGS := -flto=auto
WALI_LOADER := $(if $(filter arm64,$(ARCH)),ld-linux-aarch64.so.1,ld-linux-x86-64.so.2)

.PHONY: wali setup-wali-cross
wali: build/hyperfork-wali $(WALI_GUEST)

setup-wali-cross: | setup-build
	@scripts/setup wali-cross

$(WASMTIME): guest-tools/wali/wasmtime.txt | setup-build
	rm -rf $(@D)/wheel
	/usr/bin/python3 -m pip download -q --no-deps --only-binary=:all: --require-hashes -r $< -d $(@D)/wheel \
		--platform=manylinux2014_$(ARCH:arm64=aarch64)
	/usr/bin/python3 -m zipfile -e $(@D)/wheel/*.whl $(@D)/wheel
	$(CROSS_COMPILE)strip -o $@ $(@D)/wheel/wasmtime/linux-*/_libwasmtime.so

build/obj/wali/%.o: guest-tools/wali/%.c | setup-build
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(C_FLAGS) $(WALI_FLAGS) -fPIE -MMD -MP -c -o $@ $<

build/hyperfork-wali: $(WALI_OBJECTS) $(WASMTIME)
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(WALI_FLAGS) -pie -o $@ $(WALI_OBJECTS) $(WALI_LIBRARIES) -Wl,-rpath,'$$ORIGIN/obj/wali'

# Wasmtime's library needs glibc, and an image may have another C library or none. So this folder has its own.
$(WALI_GUEST): $(WALI_OBJECTS) $(WASMTIME) | $(if $(CROSS_COMPILE),setup-wali-cross)
	rm -rf $@ $@.draft
	install -D -t $@.draft $(WASMTIME) $(foreach name,libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 libgcc_s.so.1, \
		"$$($(CC) -print-file-name=$(name))")
	install "$$($(CC) -print-file-name=$(WALI_LOADER))" $@.draft/ld.so
	install -m 644 $(dir $(WASMTIME))wheel/*.dist-info/licenses/LICENSE $@.draft/LICENSE.wasmtime
	@$(CC) $(CFLAGS) $(WALI_FLAGS) -pie -s -o $@.draft/hyperfork-wali $(WALI_OBJECTS) $(WALI_LIBRARIES) \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN',--dynamic-linker=/usr/lib/hyperfork/wali/ld.so
	mv -T $@.draft $@

-include $(WALI_OBJECTS:.o=.d)
