/* Claiming a name in the state folder. The caller holds the home lock. */
#pragma once

#include "family/record.h"

/* A VM's descriptors, in the order in which its keeper sends them. */
enum { FILE_RECORD, FILE_CONTROL, FILE_VSOCK, MEMBER_FILES };

int name_check_free(int home, const char *name, struct error *error);

/* Makes the record and the listening sockets, or nothing. Without `vsock` that descriptor is -1. */
int name_claim(int home, struct record *record, bool vsock, int fds[MEMBER_FILES], struct error *error);

void name_remove_sockets(int home, const char *name);
