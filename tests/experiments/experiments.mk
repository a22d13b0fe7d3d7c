# The inputs of the experiments' tiny profile: on our own images, and on one that our builder did not make.
PAPER_TESTS := build/tests/experiments
PAPER_TEST_NEEDS := $(PAPER_PROGRAMS) build/guest/bzImage $(wildcard experiments/paper/*.py experiments/paper/guest/*.py)
TEST_INPUTS += $(PAPER_TESTS)/own/inputs/plan.json $(PAPER_TESTS)/foreign/inputs/plan.json

$(PAPER_TESTS)/own/inputs/plan.json: $(PAPER_TEST_NEEDS) $(PAPER_IMAGES) | setup-test
	$(PAPER) prepare $(PAPER_TESTS)/own --profile tiny

$(PAPER_TESTS)/foreign/inputs/plan.json: $(PAPER_TEST_NEEDS) $(PAPER_TESTS)/busybox.cpio.gz | setup-test
	$(PAPER) prepare $(PAPER_TESTS)/foreign --profile tiny --rootfs $(PAPER_TESTS)/busybox.cpio.gz \
		--experiments 'pillow cow start' --pages 300 --bytes 7 --forks 3

# The least that docs/internals/experiments.md asks of an image: a shell.
$(PAPER_TESTS)/busybox.cpio.gz: | setup-test
	install -D /bin/busybox $(PAPER_TESTS)/busybox/bin/sh
	printf 'bin\nbin/sh\n' | cpio --quiet -o -H newc -D $(PAPER_TESTS)/busybox -O $(@:.gz=)
	gzip -f $(@:.gz=)
TEST_INPUTS += build/soak/guest.cpio
