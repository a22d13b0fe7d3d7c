include $(wildcard experiments/*/*.mk)

IN_LAB = scripts/lab env PYTHONPATH=examples:experiments:python $(PYTHON)

.PHONY: demo bench bench-inputs bench-inputs-$(ARCH)
demo: all | setup-python
	@$(IN_LAB) experiments/demo.py

# BENCH_ARGS='--only live --runs 41' picks benchmarks and their number of samples.
bench: bench-inputs
	@$(IN_LAB) -m bench $(BENCH_ARGS)
	@PYTHONPATH=experiments $(PYTHON) -m bench.plot

bench-inputs: all bench-inputs-$(ARCH) build/bench/floor build/bench/guest.cpio build/bench/pillow.cpio | setup-python

build/bench/floor build/bench/probe: build/bench/%: experiments/bench/%.c $(ARCH_HEADERS) | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/bench/guest.cpio: build/bench/probe
build/bench/pillow.cpio: experiments/bench/resize.py
build/bench/guest.cpio build/bench/pillow.cpio: build/bench/%.cpio: experiments/bench/%.toml $(BUILDER)
	build/lkvm-image build $< -o $@
