# libvirtine, lkvm-call and virtine-cc. build/virtine/ is laid out as a prefix, with include/ and lib/.
ifneq ($(ARCH),arm64)
VIRTINE_VERSION := 1
VIRTINE_SOURCES := $(wildcard virtine/*.c virtine/vm/*.[cS] virtine/linux/*.c)
VIRTINE_OBJECTS := $(patsubst %,build/obj/%.o,$(basename $(VIRTINE_SOURCES)))
VIRTINE_INCLUDES := -iquote virtine -iquote build/obj/virtine $(MONITOR_INCLUDES)
VIRTINE_CALLS := $(addprefix virtine_,open open_fd call resume release close)
VIRTINE_SHARED := build/virtine/lib/libvirtine.so.$(VIRTINE_VERSION)
VIRTINE_PREFIX := $(VIRTINE_SHARED) $(addprefix build/virtine/,include/virtine.h lib/libvirtine.a \
	$(addprefix share/,marked.h marked_host.c marked_guest.c))
VIRTINE_CC := build/virtine-cc $(VIRTINE_PREFIX)

programs: build/lkvm-call $(VIRTINE_CC)
VIRTINE_INSTALLED := lkvm-call $(VIRTINE_CC:build/%=%)

.PHONY: setup-virtine
setup-virtine: | setup-build
	@scripts/setup virtine

build/obj/virtine/syscall_names.h: | setup-build
	@mkdir -p $(@D)
	echo | $(CC) -E -dM -include asm/unistd.h - | sed -n 's/^#define __NR_\(\w*\) \([0-9]*\)$$/[\2] = "\1",/p' >$@

define compile_virtine
@mkdir -p $(@D)
@echo "CC $<"
@$(CC) $(C_FLAGS) $(VIRTINE_INCLUDES) -fPIC -fno-semantic-interposition -MMD -MP -c -o $@ $<
endef

build/obj/virtine/%.o: virtine/%.c | build/obj/virtine/syscall_names.h
	$(compile_virtine)

build/obj/virtine/%.o: virtine/%.S | setup-build
	$(compile_virtine)

# One object with what it uses of core/ and base/, whose names could otherwise clash with a program's.
build/obj/virtine/whole.o: $(VIRTINE_OBJECTS) $(filter build/obj/core/% build/obj/base/%,$(MONITOR_OBJECTS))
	@rm -f $(@D)/core.a
	@$(AR) qcsT $(@D)/core.a $(filter-out $(VIRTINE_OBJECTS),$^)
	@$(CC) -r -nostdlib -o $@ $(VIRTINE_OBJECTS) $(@D)/core.a
	@objcopy $(VIRTINE_CALLS:%=--keep-global-symbol=%) $@

build/virtine/lib/libvirtine.a: build/obj/virtine/whole.o
	@mkdir -p $(@D)
	@rm -f $@
	$(AR) qcs $@ $<

# It is never unloaded, since it may have left a signal handler. It leaves out fd.c's use of glibc 2.34.
build/obj/base/fd.o: C_FLAGS += -ffunction-sections
$(VIRTINE_SHARED): build/obj/virtine/whole.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -Wl,-soname,$(@F),-z,nodelete,-z,defs,--gc-sections -o $@ $< -pthread

build/virtine/include/%: virtine/%
	install -Dm 644 $< $@

build/virtine/share/%: virtine/cc/%
	install -Dm 644 $< $@

build/virtine-cc: $(wildcard virtine/cc/virtine_cc/*.py) | setup-build
	rm -rf build/obj/virtine/cc
	install -Dm 644 -t build/obj/virtine/cc/virtine_cc $^
	/usr/bin/python3 -m zipapp build/obj/virtine/cc -m virtine_cc.driver:main -p '/usr/bin/env python3' -o $@

build/lkvm-call: build/obj/virtine/call/main.o build/obj/base/options.o build/obj/base/diag.o build/virtine/lib/libvirtine.a
	@echo "LD $@"
	@$(CC) $(CFLAGS) $(MONITOR_LINK) -o $@ $^ -pthread

-include $(VIRTINE_OBJECTS:.o=.d) build/obj/virtine/call/main.d

include examples/virtines/examples.mk
endif
