# The last release whose kernel had no namespaces, cgroups or mitigations.
BASELINE_RELEASE := 6b3ab06

bench-inputs-x86_64: build/bench/baseline/bzImage

build/bench/baseline/bzImage: | setup-build
	@mkdir -p $(@D)
	git archive $(BASELINE_RELEASE) patches guest-image/build-kernel | tar -C $(@D) -x
	$(@D)/guest-image/build-kernel $(@D)
