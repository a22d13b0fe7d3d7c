ifneq ($(ARCH),arm64)
PROBES := $(addprefix build/tests/virtine/probe-,glibc glibc-pie musl musl-pie)
TEST_INPUTS += $(PROBES) build/tests/virtine/marked build/tests/virtine/newer_kernel.so $(VIRTINE_EXAMPLES)

PROBE_SOURCES := tests/virtine/probe.c tests/virtine/secret.c
PROBE_FLAGS = -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -O2 -iquote virtine -o $@ $(PROBE_SOURCES) -lm -pthread
MUSL := /usr/lib/x86_64-linux-musl

$(PROBES): $(PROBE_SOURCES) tests/virtine/secret.h virtine/virtine.h | setup-virtine
	@mkdir -p $(@D)
	$(if $(findstring musl,$@),musl-gcc,$(CC)) $(PROBE_FLAGS) $(PROBE_LINK)
build/tests/virtine/probe-glibc build/tests/virtine/probe-musl: PROBE_LINK := -static
build/tests/virtine/probe-glibc-pie: PROBE_LINK := -static-pie
# musl-gcc does not know -static-pie.
build/tests/virtine/probe-musl-pie: PROBE_LINK := -fPIE -pie -nostartfiles -static-libgcc \
	$(addprefix $(MUSL)/,rcrt1.o crti.o crtn.o) -Wl,-static,--no-dynamic-linker -L$(MUSL) -l:libc.a -nodefaultlibs -lgcc

build/tests/virtine/newer_kernel.so: tests/virtine/newer_kernel.c | setup-build
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -shared -fPIC -o $@ $<

# In steps and through an archive, as a user's makefile would.
build/tests/virtine/marked: $(wildcard tests/virtine/marked*) $(VIRTINE_CC)
	@mkdir -p $(@D)
	build/virtine-cc $(C_FLAGS) -c tests/virtine/marked_other.c -o $@_other.o
	$(AR) rcs $(@D)/libother.a $@_other.o
	build/virtine-cc $(C_FLAGS) tests/virtine/marked.c -L $(@D) -lother -lm -Wl,-rpath,/nowhere,--wrap=twice -o $@
endif
