/*
 * Checks what a VM says of other processes and VMs. It is confined, but its client is not, and must not be
 * made to act on a stranger.
 */
#pragma once

#include "family/record.h"

/* `socket` is a connection to a VM. The kernel knows who made its other end, which is the VM's keeper. */
bool check_process_is_of_family(int socket, pid_t pid);
bool check_keeper_lives(int socket);

/* Read before the request, since the source's name may have gone to another VM by the time of the reply. */
struct copy_check {
	int home;
	bool has_record; /* another kvmtool's VM has none */
	struct record source;
	uint32_t next_serial;
};

int copy_check_begin(struct copy_check *check, int home, const char *source, struct error *error);

/*
 * Fails unless the VM `name` is a copy that the source has made since copy_check_begin(), and reads its
 * record into `copy`. If the source has no record, only the form of the name is checked.
 */
int copy_check_name(const struct copy_check *check, const char *name, struct record *copy,
                    struct error *error);
