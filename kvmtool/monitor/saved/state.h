/*
 * A VM in bytes, apart from its RAM and the contents of its disks. Its plan is what it is made of, which
 * never changes. Its state is all that does. A failure is left in the archive.
 */
#pragma once

#include "base/archive.h"
#include "core/x86/machine.h"
#include "devices/virtio/virtio.h"

struct plan {
	uint64_t ram_size;
	bool huge_pages;
	unsigned int cpus;
	struct machine_state machine; /* all but its clock */
};

/* In the VM's process, or in a frozen copy of it. This may read whole read-only disks. */
void plan_save(struct vm *vm, struct archive *archive);

/* Needs no KVM. It adds the devices to an empty `bus`, as `run` would from its flags. */
void plan_load(struct plan *plan, struct virtio_bus *bus, const struct grants *grants,
               struct archive *archive);

/* After vm_create(), in place of machine_probe(). A CPU feature that this host lacks is refused by name. */
int plan_adopt(struct vm *vm, const struct plan *plan, struct error *error);

/* After vm_save(), in the VM's process or in a frozen copy. It changes nothing, so the VM can go on. */
void state_save(struct vm *vm, struct archive *archive);

/*
 * After plan_adopt(). The VM is then as a fork's child is: vm_load(), and vm_attach() and vm_open() with
 * ATTACH_CLONE, make it run, with its clocks advanced by the time since it was saved. It needs no KVM itself.
 */
void state_load(struct vm *vm, struct archive *archive);
