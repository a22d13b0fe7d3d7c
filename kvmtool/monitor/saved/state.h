/*
 * A VM in bytes, apart from its RAM and the contents of its disks. Its plan is what it is made of, which
 * never changes. Its state is all that does. A failure is left in the archive.
 */
#pragma once

#include "base/archive.h"
#include "core/arch.h"
#include "devices/virtio/virtio.h"

struct monitor;

struct plan {
	uint64_t ram_size;
	bool huge_pages;
	unsigned int cpus;
	struct arch_state arch; /* all but its clock */
};

/* In the VM's process, or in a frozen copy of it. This may read whole read-only disks. */
void plan_save(struct monitor *monitor, struct archive *archive);

/* Needs no KVM. It adds the devices to an empty `bus`, as `run` would from its flags. */
void plan_load(struct plan *plan, struct virtio_bus *bus, const struct grants *grants,
               struct archive *archive);

/* After vm_create(), in place of arch_choose_model(). Refuses by name a CPU feature that this host lacks. */
int plan_adopt(struct monitor *monitor, const struct plan *plan, struct error *error);

/* After vm_save(), in the VM's process or in a frozen copy. The VM can go on afterwards. */
void state_save(struct monitor *monitor, struct archive *archive);

/* After plan_adopt(), and needs no KVM. The VM is then as a fork's child is, and vm_load() comes next. */
void state_load(struct monitor *monitor, struct archive *archive);
