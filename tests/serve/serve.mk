TEST_INPUTS += build/tests/serve/servers.ext4 build/tests/serve/handler.ext4

build/tests/serve/servers.ext4: tests/serve/servers.toml $(addprefix tests/serve/,app.py lighttpd.conf act reseed)
build/tests/serve/handler.ext4: examples/handler/handler.toml $(wildcard examples/handler/*.py)
build/tests/serve/servers.ext4 build/tests/serve/handler.ext4: $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $(filter %.toml,$^) -o $@
