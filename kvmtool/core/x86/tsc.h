/* A saved guest's clocks. Its TSC is the host's, scaled if the rates differ, plus an offset for each vCPU. */
#pragma once

#include "base/archive.h"
#include "core/vm.h"

/* Keeps the guest's rate on this host, or refuses. A rate of 0 means the host's. The vCPUs must be new. */
int tsc_adopt(struct vm *vm, struct error *error);

/*
 * A host that is suspended stops or resets its TSC, and KVM corrects only the offsets of vCPUs that exist. So
 * the first of these follows each saving of the offsets, and the second corrects them before they are used.
 */
void tsc_note_host(struct arch_state *arch);
void tsc_follow_host(struct vm *vm);

/* The wall time, kvmclock and each vCPU's TSC. A load advances the last two by the time since the first. */
void tsc_archive(struct vm *vm, struct archive *archive);
