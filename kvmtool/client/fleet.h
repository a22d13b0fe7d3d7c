/* The VMs of one $HOME at one moment, and their families. It ends the process if memory runs out. */
#pragma once

#include "family/record.h"

struct vm_usage {
	bool is_known;
	int64_t cpu_ms;
	int64_t private_kib, shared_kib;
	int64_t private_disk_kib, shared_disk_kib;
};

/* Of all its processes, with what they share counted once. */
struct family_usage {
	int64_t cpu_ms, memory_kib, disk_kib;
};

struct fleet_vm {
	struct record record; /* of another kvmtool's VM, only the name and the pid */
	const char *state;
	bool has_lost_keeper;
	pid_t session; /* that of its family's processes, or 0 if unknown */
	struct fleet_family *family;

	struct vm_usage usage;                                /* see fleet_usage.h */
	struct fleet_vm *parent, *first_child, *next_sibling; /* see fleet_tree.h */
};

struct fleet_family {
	struct fleet_vm **vms; /* oldest first */
	size_t count, live_count;
	struct family_usage usage;
	struct fleet_vm *first_root;
};

/* It starts zeroed but for `home`. */
struct fleet {
	int home;
	struct fleet_vm *vms; /* the live ones and then the ended, each in the natural order of their names */
	size_t count;

	struct fleet_family *families; /* in the order of their oldest VMs' names */
	size_t family_count;
	struct fleet_vm **by_family;
};

/* In this order. `patience_ms` is for each VM that does not answer, and for all that are still ending. */
int fleet_add_live(struct fleet *fleet, int patience_ms, struct error *error);
int fleet_add_ended(struct fleet *fleet, int patience_ms, struct error *error);
void fleet_find_families(struct fleet *fleet);

void fleet_free(struct fleet *fleet);

/* reallocarray(3), for the fleet's own files. */
void *fleet_resize(void *items, size_t count, size_t size);
