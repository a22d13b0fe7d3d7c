/* The VM generation ID: 16 bytes that differ in every VM, and an interrupt that tells a clone to look. */
#include <sys/random.h>

#include "monitor/monitor.h"
#include "platform/pc/layout.h"

enum { VMGENID_SIZE = 16 };

static int vmgenid_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	if (getrandom(ram_to_write(&vm->ram, VMGENID_ADDRESS, VMGENID_SIZE), VMGENID_SIZE, 0) != VMGENID_SIZE)
		return fail(error,
		            "the host has no memory or huge pages for a new VMGENID; free some, or with "
		            "--hugetlbfs raise vm.nr_hugepages");
	if (reason == ATTACH_CLONE)
		ioapic_pulse(vm, VMGENID_PIN);
	return 0;
}

const struct device vmgenid_device = { .attach = vmgenid_attach };
