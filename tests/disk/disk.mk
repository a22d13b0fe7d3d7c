TEST_INPUTS += build/tests/disk/model $(addprefix build/tests/disk/,requests ending identity plan lkvm-slow append counter.elf guest.cpio)

STORE_OBJECTS := $(patsubst %,build/obj/storage/%.o,changes compaction fingerprint image journal layer merge scratch stack store) \
	$(patsubst %,build/obj/base/%.o,archive error fd folder io)
FAULTY_CALLS := pwritev fallocate ftruncate fsync fdatasync sync_file_range renameat unlinkat

build/tests/disk/model: $(addprefix tests/disk/,model.c model.h rewinds.c faults.c faults.h) $(STORE_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -o $@ $(filter-out %.h,$^) $(FAULTY_CALLS:%=-Wl,--wrap=%)

build/tests/disk/requests: tests/disk/requests.c $(filter-out build/obj/cli/main.o,$(MONITOR_OBJECTS))
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -o $@ $^ -Wl,--wrap=virtqueue_serve $(MONITOR_LIBRARIES)

build/tests/disk/ending build/tests/disk/plan: build/%: %.c $(filter-out build/obj/cli/main.o,$(MONITOR_OBJECTS))
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -o $@ $^ $(MONITOR_LIBRARIES)

build/tests/disk/lkvm-slow: tests/disk/slow_sync.c $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) -fPIE $(MONITOR_LINK) -Wl,--wrap=fsync,--wrap=fdatasync -o $@ $^ $(MONITOR_LIBRARIES)

build/tests/disk/identity: tests/disk/identity.c $(STORE_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -o $@ $^ -Wl,--wrap=open

build/tests/disk/counter.elf: BARE_METAL_ENTRY = count
build/tests/disk/counter.elf: tests/disk/counter.c tests/puppet/puppet.c | setup-build
	@mkdir -p $(@D)
	$(BARE_METAL_CC) -o $@ $<

build/tests/disk/churn build/tests/disk/append: build/%: %.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/tests/disk/guest.cpio: tests/disk/guest.toml build/tests/disk/churn $(BUILDER)
	build/lkvm-image build $< -o $@
