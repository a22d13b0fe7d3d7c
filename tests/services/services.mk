# Debian's own software under systemd and under our init, and small images with a user or with busybox's init.
SERVICES := build/tests/services
TEST_INPUTS += $(addprefix $(SERVICES)/,systemd.ext4 plain.ext4 user.cpio user.ext4 \
	names.cpio names.ext4 busybox-init.ext4)

$(SERVICES)/root.tar: FORCE | setup-test
	@tests/services/build-root $@

$(SERVICES)/features: tests/services/features.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

$(SERVICES)/systemd.ext4 $(SERVICES)/plain.ext4: $(SERVICES)/root.tar
$(SERVICES)/plain.ext4: $(SERVICES)/features
$(SERVICES)/busybox-init.ext4: tests/services/inittab
$(SERVICES)/names.cpio $(SERVICES)/names.ext4: tests/services/hostname

$(SERVICES)/%.cpio: tests/services/%.toml $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $< -o $@

$(SERVICES)/%.ext4: tests/services/%.toml $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $< -o $@ --free 256

TEST_INPUTS += $(SERVICES)/lkvm-stepped

$(SERVICES)/lkvm-stepped: tests/services/stepped_clock.c $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) -fPIE $(MONITOR_LINK) -Wl,--wrap=clock_gettime,--wrap=timerfd_create,--wrap=timerfd_settime \
		-o $@ $^ $(MONITOR_LIBRARIES)
