/* What tells this VM from its source and its siblings: host name, machine-id and boot_id. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "frame.h"
#include "hooks.h"

struct identity {
	bool is_guest;  /* if not, the calls below do nothing */
	int generation; /* for which it was last renewed */
	int machine_id, boot_id;
	struct hook_failure hook_failure; /* at that renewal */
};

/* Opens the monitor's ports, and does ahead of any fork all that it can. */
void identity_prepare(struct identity *identity);

/* If the VM was forked since the last call, gives it an identity of its own and runs the hooks. */
void identity_renew(struct identity *identity);

/* Whether the VM was forked or rewound since this client connected by vsock. For workers. */
bool identity_postdates(const struct client *client);
