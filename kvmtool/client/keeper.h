/* The client's side of a connection to a family's keeper; see protocol/keeper_abi.h. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "protocol/keeper_abi.h"

/*
 * Returns a connection that owns the VMs made with `*token`, which it chooses. The error's code is ENOENT if
 * the family has no keeper that listens, which is so for one that an earlier release started.
 */
int keeper_become_owner(int home, uint64_t family, uint64_t *token, struct error *error);

/* Returns true once the keeper has told the tree's VMs to stop, and false if it cannot be reached. */
bool keeper_stop_tree(int home, uint64_t family, uint32_t top, uint32_t spared);

/* Comes before a forward request that names a host port. If it fails, so does that request, with the cause.
 */
void keeper_permit_port(int home, uint64_t family, uint32_t serial, uint16_t port);
