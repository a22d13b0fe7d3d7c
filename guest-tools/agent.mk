AGENT := $(addprefix build/guest/overlay/,bin/hyperfork-agent etc/init.d/S10hyperfork-agent)

OVERLAY += $(AGENT)
BUILDER += $(AGENT)
programs build/lkvm-image: $(AGENT)

build/guest/overlay/bin/hyperfork-agent: $(wildcard guest-tools/agent/*.[ch]) $(SYSTEM) $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $(filter %.c,$^)

build/guest/overlay/etc/init.d/S10hyperfork-agent: guest-tools/agent/start-script
	install -Dm 755 $< $@
