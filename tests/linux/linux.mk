TEST_INPUTS += build/tests/workloads.cpio

WORKLOADS := $(addprefix build/tests/workloads/,clock-hopper page-toucher sleeper vector-holder)

$(WORKLOADS): build/tests/workloads/%: tests/linux/%.c tests/linux/workload.c tests/linux/workload.h | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $(filter %.c,$^) -pthread

STANDALONE := $(addprefix build/tests/workloads/,classic random-drawer)

$(STANDALONE): build/tests/workloads/%: tests/linux/%.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/tests/workloads.cpio: tests/linux/workloads.toml $(WORKLOADS) $(STANDALONE) $(BUILDER)
	build/lkvm-image build $< -o $@
