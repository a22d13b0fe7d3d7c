#include "owner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../system/account.h"
#include "frame.h"

/* A number that no user has is the group's too, as in Docker's COPY --chown. */
struct owner owner_find(int client, const char *spec)
{
	struct account account;
	const char *problem;

	if (!spec)
		return (struct owner){ -1, -1 };
	problem = account_find(&account, spec);
	if (problem)
		worker_fail(client, EINVAL, "%s", problem);
	free(account.groups);
	return (struct owner){ account.user,
		               *account.name || strchr(spec, ':') ? account.group : account.user };
}
