/* What tells this VM from its source and its siblings: random numbers, host name, machine-id and boot_id. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../system/date.h"
#include "frame.h"
#include "hooks.h"

/* What an agent that is restarted takes over. It is a mapped file, whose start the SDK's interpreter reads.
 */
struct lasting_state {
	uint32_t token[2];                /* random, and new at each renewal */
	int generation;                   /* for which the identity was last renewed */
	struct hook_failure hook_failure; /* at that renewal */
	boot_date booted;
};

struct identity {
	bool is_guest; /* if not, the calls below do nothing */
	struct lasting_state *lasting;
	int generator, machine_id, boot_id;
};

/* Opens the monitor's ports, and does ahead of any fork all that it can. Fails once it has said why. */
int identity_prepare(struct identity *identity, bool keep_boot_id);

/* If the VM was forked since the last call, gives it an identity of its own and runs the hooks. */
void identity_renew(struct identity *identity);

/* Whether the VM was forked or rewound since this client connected by vsock. For workers. */
bool identity_postdates(const struct client *client);
