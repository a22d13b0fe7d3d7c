/* The system calls that each kind of process may make. Each function binds the caller for good. */
#pragma once

#include <stdbool.h>

#include "confine/filter.h"

/* Landlock does not guard a file's attributes, so calls that change them are allowed only where needed. */
struct vm_needs {
	bool changes_files; /* it has a writable shared folder */
	bool marks_images;  /* it has a journal, to which the image points */
};

/* Any other call kills the process, with SIGSYS. */
int calls_limit_to_vm(struct vm_needs needs, struct error *error);

/* Any other call fails with ENOSYS, since these two run the host's shared libraries, which change. */
int calls_limit_to_keeper(struct error *error);
int calls_limit_to_nat(struct error *error);

/* Any other call kills the process. */
int calls_limit_to_ranker(struct error *error);

/* What all of them have: memory, time, signals, and descriptors that are open already. */
void calls_allow_basics(struct filter *filter);

/* Connected ones only: a datagram socket could send to any socket file. */
void calls_allow_socket_pairs(struct filter *filter);

/* New threads and processes, but no new namespace. */
void calls_allow_children(struct filter *filter);
