/* The CPU's share of a saved VM, in a form that another host can load. See docs/saved-state.md. */
#pragma once

#include "base/archive.h"
#include "core/x86/machine.h"

/* The CPUID table and the TSC's rate. It needs no KVM. */
void machine_archive_model(struct machine_state *machine, uint64_t ram_size, struct archive *archive);

/* In place of machine_probe(), for a model that was loaded. */
int machine_adopt(struct vm *vm, const struct machine_state *model, struct error *error);

/* The clocks and the vCPUs. It needs no KVM. A load follows machine_adopt(), and vm_load() follows it. */
void machine_archive(struct vm *vm, struct archive *archive);
