bench-inputs-x86_64: build/bench/serve.ext4

build/bench/serve.ext4: $(addprefix experiments/bench/serve.,toml conf) $(wildcard examples/handler/*.py) $(BUILDER)
	@mkdir -p $(@D)
	build/lkvm-image build $< -o $@
