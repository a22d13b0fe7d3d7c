include $(wildcard experiments/*/*.mk)

IN_LAB = scripts/lab env PYTHONPATH=experiments $(PYTHON)

.PHONY: demo bench bench-inputs
demo: all | setup-python
	@$(IN_LAB) experiments/demo.py

# BENCH_ARGS='--help' lists the choices.
bench: bench-inputs
	@$(IN_LAB) -m bench $(BENCH_ARGS)

bench-inputs: all build/bench/floor build/bench/guest.cpio | setup-python

build/bench/floor build/bench/probe: build/bench/%: experiments/bench/%.c | setup-build
	@mkdir -p $(@D)
	$(GUEST_CC) -o $@ $<

build/bench/guest.cpio: experiments/bench/guest.toml build/bench/probe $(BUILDER)
	build/lkvm-image build $< -o $@
