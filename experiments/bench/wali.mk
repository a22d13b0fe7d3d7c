# WALI_PROGRAMS=DIR names a folder with lua.wasm and sqlite3.wasm, for the benchmark `wali`.
# make wali-bench-host    its figures that need no guest, on this host's own CPU

bench-inputs: build/bench/wali.cpio

build/bench/wali: export WALI_PROGRAMS := $(WALI_PROGRAMS)
build/bench/wali: FORCE | setup-wali-tests
	rm -rf $@
	install -D -m 644 -t $@ experiments/bench/work.lua experiments/bench/work.sql \
		$${WALI_PROGRAMS:+"$$WALI_PROGRAMS/lua.wasm" "$$WALI_PROGRAMS/sqlite3.wasm"}
	$(GUEST_CC) -o $@/calls experiments/bench/wali_calls.c
	$(WASM_CC) -O2 -o $@/calls.wasm experiments/bench/wali_calls.c

build/bench/wali.cpio: experiments/bench/wali.toml build/bench/wali $(WALI_GUEST) $(BUILDER)
	build/lkvm-image build $< -o $@

.PHONY: wali-bench-host
wali-bench-host: build/bench/wali build/hyperfork-wali | setup-python
	@scripts/setup wali-bench
	@PYTHONPATH=experiments $(PYTHON) -m bench.wali
