/* The point that a resettable clone is rewound to: all that a fork's child would have been given. */
#pragma once

#include "core/snapshot.h"
#include "devices/machine.h"
#include "monitor/clone/fork.h"

struct checkpoint {
	struct snapshot snapshot;
	int page_server;
	struct checkpoint_devices *devices; /* the virtio devices keep their own */
	bool is_whole;
	struct vcpu *asking_vcpu; /* whose request set it, or NULL */
	uint32_t rewinds;
};

/* In a new clone, before monitor_build(). */
int checkpoint_create(struct monitor *monitor, struct error *error);

/* These two need the vCPUs parked, and count the pages that they copy. */
int checkpoint_advance(struct monitor *monitor, struct vcpu *asking_vcpu, size_t *pages, struct error *error);
/* After a failure the VM is either as it was, or has been ended. */
int checkpoint_rewind(struct monitor *monitor, size_t *pages, struct error *error);
