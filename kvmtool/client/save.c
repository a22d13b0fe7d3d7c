#include "client/save.h"

#include <errno.h>

#include "base/fd.h"

static int await_outcome(const struct client *client, const char *path, struct error *error)
{
	json_t *outcome = client_await_reply(client, error);
	const char *refusal = client_refusal(outcome);

	if (!outcome)
		return fail(
			error,
			"the process that was saving '%s' was killed; see that the host has memory to spare, and with --hugetlbfs huge pages",
			client->name);
	if (refusal)
		error_set(error, "cannot save to %s: %s", path, refusal);
	json_decref(outcome);
	return refusal ? -1 : 0;
}

int save_to_file(const struct client *client, int fd, const char *path, struct error *error)
{
	json_t *reply = client_call(client, json_pack("{ss}", "op", "save"), error);

	if (!reply)
		return -1;
	json_decref(reply);
	if (fd_send(client->fd, "", 1, &fd, 1) < 0 && errno != EPIPE)
		return fail_errno(error, "cannot pass %s to '%s'", path, client->name);
	return await_outcome(client, path, error);
}
