#include "keeper/clients.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "keeper/trees.h"
#include "protocol/keeper_abi.h"

/* The most messages or connections that are taken in one go, so that a flood cannot hold up the VMs. */
enum { BATCH = 4096 };

struct owner {
	TAILQ_ENTRY(owner) link;
	int socket;
	uint64_t token; /* or 0 */
	struct marks marks;
	bool is_gone, has_left_vms;
	struct client_message message;
	size_t received; /* of that */
};

int clients_listen(struct keeper *keeper, struct error *error)
{
	if (keeper->listener < 0)
		keeper->listener = home_listen(keeper->config.home, home_family_stem(keeper->family).text,
		                               KEEPER_SUFFIX, error);
	return keeper->listener < 0 ? -1 : 0;
}

void clients_stop_listening(struct keeper *keeper)
{
	unlinkat(keeper->config.home, home_file(home_family_stem(keeper->family).text, KEEPER_SUFFIX).text,
	         0);
	fd_close(&keeper->listener);
}

/* Takes over the socket. The keeper's table for poll(2) grows here, where a failure can be told. */
static struct owner *add(struct keeper *keeper, int socket)
{
	struct pollfd *watched = reallocarray(keeper->watched, KEEPER_OWN_WATCHES + keeper->client_count + 2,
	                                      sizeof(*watched));
	struct owner *owner = watched ? calloc(1, sizeof(*owner)) : NULL;

	keeper->watched = watched ?: keeper->watched;
	if (!owner) {
		close(socket);
		return NULL;
	}
	owner->socket = socket;
	TAILQ_INSERT_TAIL(&keeper->clients, owner, link);
	keeper->client_count++;
	return owner;
}

int clients_add_first_owner(struct keeper *keeper, int socket)
{
	struct owner *owner = add(keeper, socket);

	if (!owner)
		return -1;
	owner->token = keeper->family;
	return 0;
}

/* Returns false for a message that cannot be obeyed. */
static bool obey(struct keeper *keeper, struct owner *owner, const struct client_message *message)
{
	switch (message->type) {
	case CLIENT_SET_TOKEN:
		owner->token = message->argument;
		return true;
	case CLIENT_OWN:
	case CLIENT_KEEP:
		return message->serial >= keeper->next_serial ||
		       marks_set(keeper, &owner->marks, message->serial,
		                 message->type == CLIENT_OWN ? MARK_OWN : MARK_KEEP) == 0;
	case CLIENT_STOP_TREE:
		trees_stop(keeper, &owner->marks, message->serial, MIN(message->argument, NO_SERIAL));
		return true;
	case CLIENT_PERMIT_PORT:
		if (message->argument > UINT16_MAX)
			return false;
		port_permits_give(&keeper->permits, message->serial, message->argument);
		return true;
	default:
		return false;
	}
}

static void hear(struct keeper *keeper, struct owner *owner)
{
	for (int i = 0; i < BATCH && !owner->is_gone; i++) {
		const ssize_t size = PERSIST(recv(owner->socket, (char *)&owner->message + owner->received,
		                                  sizeof(owner->message) - owner->received, MSG_DONTWAIT));

		if (size < 0 && errno == EAGAIN)
			return;
		owner->received = (owner->received + MAX(size, 0)) % sizeof(owner->message);
		if (size > 0 && (owner->received || obey(keeper, owner, &owner->message)))
			continue;
		owner->is_gone = true;
		owner->has_left_vms = trees_stop_owned(keeper, &owner->marks, owner);
	}
}

/* A listener that cannot accept would make the keeper spin, so it sits out one turn. */
static void accept_all(struct keeper *keeper)
{
	for (int i = 0; i < BATCH && keeper->listener >= 0; i++) {
		const int socket = PERSIST(accept4(keeper->listener, NULL, NULL, SOCK_CLOEXEC));
		struct owner *owner;

		if (socket < 0) {
			keeper->cannot_accept = errno != EAGAIN;
			return;
		}
		if ((owner = add(keeper, socket)))
			hear(keeper, owner);
	}
}

void clients_watch(const struct keeper *keeper, struct pollfd *watched)
{
	const struct owner *owner;

	*watched++ = (struct pollfd){ keeper->cannot_accept ? -1 : keeper->listener, POLLIN, 0 };
	TAILQ_FOREACH (owner, &keeper->clients, link)
		*watched++ = (struct pollfd){ owner->is_gone ? -1 : owner->socket, POLLIN, 0 };
}

void clients_serve(struct keeper *keeper, const struct pollfd *watched)
{
	const bool has_callers = watched->revents || keeper->cannot_accept;
	struct owner *owner;

	TAILQ_FOREACH (owner, &keeper->clients, link)
		if ((++watched)->revents)
			hear(keeper, owner);
	keeper->cannot_accept = false;
	if (has_callers)
		accept_all(keeper);
}

static struct owner *find(const struct keeper *keeper, uint64_t token)
{
	struct owner *owner;

	TAILQ_FOREACH (owner, &keeper->clients, link)
		if (owner->token == token && !owner->is_gone)
			break;
	return owner;
}

/* What a client said before it asked for the VM comes first, and may not have been read yet. */
int clients_give_to_owner(struct keeper *keeper, uint64_t token, uint32_t serial, struct error *error)
{
	struct owner *owner = find(keeper, token);

	if (!owner) {
		TAILQ_FOREACH (owner, &keeper->clients, link)
			hear(keeper, owner);
		accept_all(keeper);
		owner = find(keeper, token);
	}
	if (owner)
		hear(keeper, owner);
	if (!owner && keeper->cannot_accept)
		return fail(
			error,
			"the family's keeper is out of descriptors; end some clones, or raise the hard limit on open files (ulimit -Hn)");
	if (!owner || owner->is_gone)
		return fail(error, "the VM's owner has gone, or is not connected to the family's keeper");
	return marks_set(keeper, &owner->marks, serial, MARK_OWN) < 0
	               ? fail_errno(error, "cannot note the VM's owner")
	               : 0;
}

void clients_forget_vm(struct keeper *keeper, uint32_t serial)
{
	struct owner *owner;

	TAILQ_FOREACH (owner, &keeper->clients, link)
		marks_remove(&owner->marks, serial);
}

/* The last VM of a family counts until its disks are merged. */
static bool has_vms(const struct keeper *keeper, const struct owner *owner)
{
	for (size_t i = 0; i < keeper->member_count; i++)
		if (keeper->members[i].abandoned_by == owner)
			return true;
	return keeper->last_record >= 0;
}

void clients_close_finished(struct keeper *keeper)
{
	for (struct owner *owner = TAILQ_FIRST(&keeper->clients), *next; owner; owner = next) {
		next = TAILQ_NEXT(owner, link);
		if (!owner->is_gone || (owner->has_left_vms && has_vms(keeper, owner)))
			continue;
		TAILQ_REMOVE(&keeper->clients, owner, link);
		keeper->client_count--;
		shutdown(owner->socket, SHUT_RDWR);
		close(owner->socket);
		free(owner->marks.items);
		free(owner);
	}
}
