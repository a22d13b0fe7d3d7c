/* The kernel loader. An input is a choice of RAM, the initrd's size, the parameters, and the kernel. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "fuzz.h"
#include "platform/pc/layout.h"
#include "platform/platform.h"

enum { LARGE_RAM = 1, HAS_INITRD = 2, HAS_PARAMS = 4, NO_DEFAULTS = 8, CPUS_SHIFT = 4 };

void fuzz_one(struct feed *input)
{
	uint8_t choices = input8(input);
	off_t initrd_size = input16(input) * INT64_C(33);
	struct feed params = input_piece(input);
	struct ram_config ram = { .size = choices & LARGE_RAM ? MMIO_HOLE_START + 4 * MIB : 4 * MIB,
		                  .hole_start = MMIO_HOLE_START,
		                  .hole_end = MMIO_HOLE_END };
	struct vm vm;
	struct machine machine = { .vm = &vm, .board = &platform_board };
	char *text = memcpy(calloc(1, params.size + 1), params.bytes, params.size);
	struct boot_image image = {
		.kernel = fuzz_file(*input),
		.initrd = choices & HAS_INITRD ? fuzz_file(input_take(input, 0)) : -1,
		.kernel_path = "kernel",
		.initrd_path = "initrd",
		.params = choices & HAS_PARAMS ? text : NULL,
		.no_defaults = choices & NO_DEFAULTS,
	};
	struct error error = { 0 };

	require(vm_init(&vm, -1, &ram, 1 + (choices >> CPUS_SHIFT) * 2, &error) == 0);
	machine_init(&machine);
	require(image.initrd < 0 || ftruncate(image.initrd, initrd_size) == 0);
	if (platform_load_kernel(&machine, &image, DIAG_FATAL, &error) < 0)
		require(*error.text);
	else
		require(ram_at(&vm.ram, vm.vcpus->cpu.sregs.cs.base + vm.vcpus->cpu.regs.rip, 1));
	free(text);
}
