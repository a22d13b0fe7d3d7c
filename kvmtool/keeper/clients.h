/*
 * The keeper's clients, and the VMs that they own or ask to have stopped; see protocol/keeper_abi.h. Only the
 * keeper can end a tree for certain, since it also refuses the clones that the tree's guests go on making.
 */
#pragma once

#include <poll.h>

#include "keeper/members.h"

/* Makes the family's socket for clients, unless it is there, or removes it. Both need the home lock. */
int clients_listen(struct keeper *keeper, struct error *error);
void clients_stop_listening(struct keeper *keeper);

/* Takes over a connection whose token is the family's number. The first VM joins with that token. */
int clients_add_first_owner(struct keeper *keeper, int socket);

/* Fills `watched` with one entry for the listener and one for each client, and serves them after poll(2). */
void clients_watch(const struct keeper *keeper, struct pollfd *watched);
void clients_serve(struct keeper *keeper, const struct pollfd *watched);

/* For a VM that is about to join. Fails if the client with that token has gone. */
int clients_give_to_owner(struct keeper *keeper, uint64_t token, uint32_t serial, struct error *error);

/* For a VM that will never have a descendant. */
void clients_forget_vm(struct keeper *keeper, uint32_t serial);

/* Closes the connections that have been shut, once their VMs have ended. */
void clients_close_finished(struct keeper *keeper);
