# make experiments          the paper's experiments; docs/internals/experiments.md lists the variables
# make experiments-report   the plots and the report again, from the CSV files

PAPER := PYTHONPATH=experiments $(PYTHON) -m paper
PAPER_RESULTS := build/experiments
PAPER_PROGRAMS := build/lkvm build/guest/paper/probe $(GUEST_PYTHON)
PAPER_IMAGES := build/guest/base.cpio build/guest/paper/pillow.cpio
PAPER_VARIABLES := PROFILE EXPERIMENTS KERNEL ROOTFS PILLOW_PERF PAGES BYTES FORKS GUESTS

# The values reach the recipe through the environment, so neither make nor the shell reads them as code.
unexport $(PAPER_VARIABLES)
$(foreach name,$(PAPER_VARIABLES),$(eval experiments: export PAPER_$(name) := $$(value $(name))))

.PHONY: experiments experiments-report
experiments: $(PAPER_PROGRAMS) $(if $(value KERNEL),,build/guest/bzImage) $(if $(value ROOTFS),,$(PAPER_IMAGES)) | setup-test
	@$(PAPER) prepare $(PAPER_RESULTS) --profile="$$PAPER_PROFILE" --experiments="$$PAPER_EXPERIMENTS" \
		--kernel="$$PAPER_KERNEL" --rootfs="$$PAPER_ROOTFS" --pillow-perf="$$PAPER_PILLOW_PERF" \
		--pages="$$PAPER_PAGES" --bytes="$$PAPER_BYTES" --forks="$$PAPER_FORKS" --guests="$$PAPER_GUESTS"
	@scripts/lab env $(PAPER) measure $(PAPER_RESULTS)
	@$(PAPER) report $(PAPER_RESULTS)

experiments-report: | setup-python
	@$(PAPER) report $(PAPER_RESULTS)

build/guest/paper/probe: experiments/paper/probe.c $(PORT) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $< guest-tools/port.c

build/guest/paper/pillow.cpio: experiments/paper/pillow.toml $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $< -o $@
