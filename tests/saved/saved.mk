TEST_INPUTS += build/tests/scribbler.elf

build/tests/scribbler.elf: tests/saved/scribbler.c | setup-build
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(WARNINGS) -O2 -ffreestanding -nostdlib -static -fno-pie -no-pie -fno-stack-protector \
		-mgeneral-regs-only -mno-red-zone -Wl,-Ttext-segment=0x100000,-e,start,--build-id=none -o $@ $<
