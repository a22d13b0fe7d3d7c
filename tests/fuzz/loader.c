/* The kernel loader. An input is a choice of RAM, the initrd's size, the parameters, and the kernel. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "fuzz.h"
#include "monitor/monitor.h"
#include "platform/pc/layout.h"
#include "platform/pc/loader.h"

enum { LARGE_RAM = 1, HAS_INITRD = 2, HAS_PARAMS = 4, NO_DEFAULTS = 8, CPUS_SHIFT = 4 };

void fuzz_one(struct feed *input)
{
	uint8_t choices = input8(input);
	off_t initrd_size = input16(input) * INT64_C(33);
	struct feed params = input_piece(input);
	struct ram_config ram = { .size = choices & LARGE_RAM ? MMIO_HOLE_START + 4 * MIB : 4 * MIB };
	struct vm vm = { .vcpu_count = 1 + (choices >> CPUS_SHIFT) * 2 };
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

	vm.vcpus = calloc(vm.vcpu_count, sizeof(*vm.vcpus));
	require(vm.vcpus && ram_create(&vm.ram, &ram, &error) == 0);
	require(image.initrd < 0 || ftruncate(image.initrd, initrd_size) == 0);
	if (loader_load(&vm, &image, &error) < 0)
		require(*error.text);
	else
		require(ram_at(&vm.ram, vm.vcpus->cpu.sregs.cs.base + vm.vcpus->cpu.regs.rip, 1));
	free(text);
}
