BUILDER += build/guest/build-step
programs: build/guest/build-step

build/guest/build-step: $(wildcard guest-tools/build-step/*.[ch]) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $(filter %.c,$^)
