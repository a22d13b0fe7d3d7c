/*
 * The VM generation ID: 16 bytes that differ in every VM, and an interrupt that tells a clone to look.
 * The bytes are in RAM, at the start of its placement's first window.
 */
#include <sys/random.h>

#include "devices/machine.h"

enum { VMGENID_SIZE = 16 };

static int vmgenid_attach(struct device *device, enum attach_reason reason, struct error *error)
{
	void *id = ram_to_write(&device->machine->vm->ram, device->placement->windows[0].start, VMGENID_SIZE);

	if (getrandom(id, VMGENID_SIZE, 0) != VMGENID_SIZE)
		return fail(error,
		            "the host has no memory or huge pages for a new VMGENID; free some, or with "
		            "--hugetlbfs raise vm.nr_hugepages");
	arch_write_back(id, VMGENID_SIZE);
	if (reason != ATTACH_BOOT)
		device_interrupt(device);
	return 0;
}

const struct device_type vmgenid_type = { .attach = vmgenid_attach };
