# make test-intel    the tests of CPU state, resets, saving and isolation, and a Linux guest, on Intel's VMX
# make test-hosts    builds on the oldest and newest Debian, and installs the wheel there; it needs root

TEST_INPUTS += build/tests/hosts/venv build/tests/hosts/lkvm-other-cpu build/tests/hosts/bochs.ok

build/tests/hosts/lkvm-other-cpu: tests/hosts/other_cpu.c $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE $(MONITOR_LINK) -Wl,--wrap=ioctl -o $@ $^ $(MONITOR_LIBRARIES)

build/tests/hosts/venv: build/dist
	rm -rf $@
	/usr/bin/python3 -m venv $@
	$@/bin/pip install -q build/dist/*.whl

build/tests/hosts/bochs.ok: scripts/build-bochs | setup-intel
	@mkdir -p $(@D)
	scripts/build-bochs >$@

INTEL_TESTS := $(patsubst %,tests/lab/test_%.py,state state_requests forgetful reset save save_cpus save_sample \
	isolation doctor_guest) tests/lab/test_virtine_programs.py::test_marked_functions
INTEL_SHORT_TESTS := $(patsubst %,tests/lab/test_%.py,save_sample doctor_guest) \
	tests/lab/test_isolation.py::test_no_generation_inherits_the_pages_that_kvm_maps
ON_INTEL = LAB=intel LAB_FILES="$$(echo build/tests/*.elf build/tests/*/*.elf build/tests/lkvm-forgetful \
	build/tests/virtine/marked)" \
	scripts/lab $(PYTHON) -m pytest

.PHONY: test-intel test-intel-short test-hosts
test-intel: test-inputs
	$(ON_INTEL) $(INTEL_TESTS)

test-intel-short: test-inputs
	$(ON_INTEL) $(INTEL_SHORT_TESTS)

test-hosts: build/dist | setup-test
	tests/hosts/check
