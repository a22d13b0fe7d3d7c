#include "client/guest.h"

#include <errno.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "client/control.h"

/* A killed VM's connections close before its keeper has heard of it. */
enum { ENDING_POLLS = 50, ENDING_POLL_US = 10000 };

#define GREETING_NS (5 * NS_PER_SECOND)

static int check_is_running(int home, const char *name, int timeout_ms, const struct record *record,
                            struct error *error)
{
	struct client client;
	int32_t state = STATE_RUNNING;
	bool failed;

	if (record->template.is_template && !record->ending.at)
		return fail(error, "'%s' is a template, which never runs; use a clone, as exec --fork does",
		            name);
	failed = client_open(&client, home, name, timeout_ms, error) < 0 ||
	         client_ask(&client, MESSAGE_STATE, &state, error) < 0;
	client_close(&client);
	if (state == STATE_PAUSED)
		return fail(error, "'%s' is paused; use lkvm resume, or a clone", name);
	return failed ? -1 : 0;
}

int guest_open(struct guest *guest, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error)
{
	struct agent *agent = &guest->agent;
	int64_t deadline = agent->deadline, now = now_ns();
	int patience_ms = (int)MAX(MIN((deadline - now) / 1000000 + 1, PATIENCE_MS), 1);
	struct record record;
	int fd = record_open(home, agent->name, &record, error);

	guest->record = agent->fd = -1;
	if (fd < 0)
		record = (struct record){ 0 };
	if (check_is_running(home, agent->name, patience_ms, &record, error) < 0) {
		if (fd >= 0)
			close(fd);
		return -1;
	}
	guest->record = fd;
	agent->deadline = now + patience_ms * INT64_C(1000000);
	guest->generation = agent_open(agent, home, type, request, size, error);
	agent->deadline = deadline;
	return guest->generation < 0 ? -1 : 0;
}

static bool has_ended(const struct guest *guest, struct record *record)
{
	struct error ignored;

	for (int i = 0; i < ENDING_POLLS && record_read(guest->record, record, &ignored) == 0; i++) {
		if (record->ending.at || record->is_ending)
			return record_wait(guest->record, record, &ignored) == 0;
		usleep(ENDING_POLL_US);
	}
	return false;
}

/* Nothing else raises the generation of a VM that lives on. */
static bool was_reset(const struct guest *guest)
{
	struct agent agent = { -1, guest->agent.name, now_ns() + GREETING_NS };
	struct error ignored;
	int home = home_open(&ignored), generation = agent_open(&agent, home, AGENT_PING, NULL, 0, &ignored);

	fd_close(&agent.fd);
	fd_close(&home);
	return generation >= 0 && generation != guest->generation;
}

int guest_complain(const struct guest *guest, const struct error *error)
{
	struct record record;

	if (error->code != ECONNRESET)
		return complain(error);
	if (has_ended(guest, &record))
		diag(DIAG_ERROR, DIAG_ERROR, "'%s' ended first, with status %d (%s); see lkvm logs",
		     guest->agent.name, record.ending.status, record.ending.reason);
	else if (was_reset(guest))
		diag(DIAG_ERROR, DIAG_ERROR,
		     "'%s' was reset meanwhile, and is back at its checkpoint; try again", guest->agent.name);
	else
		complain(error);
	return EXIT_VM_ENDED;
}
