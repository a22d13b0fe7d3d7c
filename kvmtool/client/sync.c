#include "client/sync.h"

#include <errno.h>

#include "base/diag.h"
#include "base/util.h"
#include "client/agent.h"
#include "client/control.h"

enum { LATER_SYNC_MS = 2000, PROBE_MS = 100 };

static int call(int home, const char *name, int patience_ms, struct error *error)
{
	static const char older_way[] = "arg=sync";
	struct agent agent = { -1, name, now_ns() + patience_ms * INT64_C(1000000) };

	if (agent_call(&agent, home, AGENT_SYNC, NULL, 0, error) == 0)
		return 0;
	if (error->code != EOPNOTSUPP)
		return -1;
	if (agent_call(&agent, home, AGENT_EXEC, older_way, sizeof(older_way), error) == 0)
		return 0;
	if (error->code == ENOENT)
		error_set(error, "it has an older agent and no sync program; build its image again");
	return -1;
}

/* Also true if the VM has ended meanwhile. */
static bool lacks_agent(const struct error *error)
{
	return error->code == ENOENT || error->code == ECONNREFUSED || error->code == ECONNRESET;
}

/*
 * A short call comes first, which the monitor itself refuses if the guest has no vsock driver. Otherwise a
 * call waits for the guest to run.
 */
static int call_paused(int home, const struct client *client, bool may_resume, int patience_ms,
                       struct error *error)
{
	struct error ignored;
	int32_t before;
	int result = call(home, client->name, PROBE_MS, error);

	if (result == 0 || lacks_agent(error))
		return result;
	if (!may_resume)
		return fail(error, "it is paused; resume it first, or add --force");
	if (client_change_state(client, MESSAGE_RESUME, &before, error) < 0)
		return -1;
	result = call(home, client->name, patience_ms, error);
	client_change_state(client, MESSAGE_PAUSE, &before, &ignored);
	return result;
}

/* Returns false if the time ran out. A monitor that does not answer is for the caller to find and report. */
static bool sync_guest(int home, const char *name, bool may_resume, int patience_ms)
{
	struct client client;
	struct error error;
	int32_t state;
	int result = 0;

	if (client_open(&client, home, name, patience_ms, &error) == 0 &&
	    client_ask(&client, MESSAGE_STATE, &state, &error) == 0)
		result = state == STATE_PAUSED ? call_paused(home, &client, may_resume, patience_ms, &error)
		                               : call(home, name, patience_ms, &error);
	client_close(&client);
	if (result == 0 || lacks_agent(&error))
		return true;
	diag(DIAG_WARNING, DIAG_WARNING, "what '%s' still has in its caches is left out: %s", name,
	     error.text);
	return error.code != ETIMEDOUT;
}

void sync_next(int home, const char *name, int *patience_ms)
{
	if (!sync_guest(home, name, true, *patience_ms))
		*patience_ms = LATER_SYNC_MS;
}

void sync_before_end(int home, const struct record *records, size_t count)
{
	int patience_ms = SYNC_MS;

	for (const struct record *record = records; record < records + count; record++)
		if (record->needs_sync && !record->ending.at)
			sync_next(home, record->name, &patience_ms);
}

void sync_before_copy(int home, const char *name, bool may_resume)
{
	sync_guest(home, name, may_resume, SYNC_MS);
}
