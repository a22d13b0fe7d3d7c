TEST_INPUTS += build/tests/faults/saboteur build/tests/faults/scribe.elf

build/tests/faults/saboteur: tests/faults/saboteur.c build/obj/base/fd.o
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -static -o $@ $^ -lseccomp

build/tests/faults/scribe.elf: BARE_METAL_ENTRY = scribe
build/tests/faults/scribe.elf: tests/faults/scribe.c tests/disk/counter.c tests/puppet/puppet.c | setup-build
	@mkdir -p $(@D)
	$(BARE_METAL_CC) -o $@ $<

# Fails every system call in turn, where `make test` takes a sample. SWEEP_ARGS='save reset' picks operations.
.PHONY: fault-sweep
fault-sweep: all build/tests/faults/saboteur build/tests/faults/scribe.elf | setup-test
	@scripts/lab env PYTHONPATH=experiments:tests $(PYTHON) -m faults.sweep $(SWEEP_ARGS)
