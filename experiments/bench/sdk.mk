# The last release whose SDK did not stream.
BASELINE_SDK_RELEASE := 768fae6
BASELINE_SDK := build/bench/baseline-sdk/hyperfork_baseline

bench-inputs: build/guest/python.cpio
bench-inputs-x86_64: $(BASELINE_SDK)/_interpreter.py

# It gets a name and a socket of its own, so that one process and one guest can hold both.
$(BASELINE_SDK)/_interpreter.py:
	@mkdir -p $(@D)
	git archive $(BASELINE_SDK_RELEASE):python/hyperfork | tar -C $(@D) -x
	sed -i 's/files("hyperfork")/files(__package__)/; s/"hyperfork-python-1"/"baseline-python-1"/' $@
