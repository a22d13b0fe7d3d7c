/* What the commands that use a guest's agent share. */
#pragma once

#include "client/agent.h"
#include "family/record.h"

/* Those that timeout(1) and a shell give, and one for a VM that ended with the work undone. */
enum { EXIT_TIMEOUT = 124, EXIT_VM_ENDED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

struct guest {
	struct agent agent; /* the caller sets its name and deadline */
	int record, generation;
};

/* Sends a request to the agent of a running VM. */
int guest_open(struct guest *guest, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error);

/* Prints the failure of a call, or the VM's end or reset if that was the cause. Returns the exit status. */
int guest_complain(const struct guest *guest, const struct error *error);
