TEST_INPUTS += build/tests/workloads.cpio

WORKLOADS := $(addprefix build/tests/workloads/,clock-hopper page-toucher sleeper vector-holder)

$(WORKLOADS): build/tests/workloads/%: tests/linux/%.c tests/linux/workload.c tests/linux/workload.h $(ARCH_HEADERS) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $(filter %.c,$^) -pthread

STANDALONE := $(addprefix build/tests/workloads/,classic random-drawer)

build/tests/workloads/classic: tests/arch/$(ARCH)/classic.c
build/tests/workloads/random-drawer: tests/linux/random-drawer.c
$(STANDALONE): | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $^

build/tests/workloads.cpio: tests/linux/workloads.toml $(WORKLOADS) $(STANDALONE) $(BUILDER)
	build/lkvm-image build $< -o $@
