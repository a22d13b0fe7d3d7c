#include "clone.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "memory.h"
#include "service.h"
#include "timer.h"

/* How long a VM may take to obey a stop before it is killed. */
#define STOP_NS (5 * NS_PER_SECOND)

static void close_tunnel(struct clone *clone)
{
	if (clone->tunnel.fd >= 0)
		event_del(clone->news);
	fd_close(&clone->tunnel.fd);
}

static void end(struct clone *clone)
{
	close_tunnel(clone);
	clone->state = CLONE_ENDING;
	control_stop_vm(&clone->control);
	timer_set(clone->timer, clone->control.input ? STOP_NS : 0);
}

void clone_dismiss(struct clone *clone)
{
	if (clone->state != CLONE_BUSY && clone->state != CLONE_ENDING)
		end(clone);
}

static void give_up(struct clone *clone, enum loss loss, const struct error *error)
{
	clone->family->service->metrics.losses[loss]++;
	end(clone);
	family_note_loss(clone->family, !clone->has_served, error);
}

static void destroy(struct clone *clone)
{
	struct family *family = clone->family;

	TAILQ_REMOVE(&family->clones, clone, link);
	records_note_ended(&family->service->records, family->service->home, clone->name);
	event_free(clone->timer);
	event_free(clone->news);
	fd_close(&clone->statm);
	free(clone);
	family_advance(family);
}

/* An agent that is ready has nothing more to say until it gets a connection. */
static void take_news(evutil_socket_t fd, short events, void *context)
{
	struct clone *clone = context;
	struct error error;
	enum tunnel_news news;

	(void)fd, (void)events;
	tunnel_fill(&clone->tunnel);
	while ((news = tunnel_next(&clone->tunnel, &error)) == TUNNEL_READY)
		continue;
	if (news == TUNNEL_NOTHING && clone->tunnel.ready && clone->state == CLONE_PREPARING) {
		clone->state = CLONE_READY;
		evtimer_del(clone->timer);
		if (clone->has_served)
			histogram_add(&clone->family->service->metrics.rewinding, clone->since);
		family_note_ready(clone->family, clone);
	} else if (news != TUNNEL_NOTHING) {
		if (news != TUNNEL_REFUSED && news != TUNNEL_BROKEN)
			error_set(&error, "the agent in '%s' spoke out of turn", clone->name);
		give_up(clone, clone->tunnel.closed && news == TUNNEL_BROKEN ? LOSS_ENDED : LOSS_FAILED,
		        &error);
	}
}

static void prepare(struct clone *clone)
{
	struct service *service = clone->family->service;
	struct error error;

	clone->state = CLONE_PREPARING;
	if (tunnel_open(&clone->tunnel, service->home, clone->name, service->settings.guest_port, &error) <
	    0) {
		give_up(clone, LOSS_FAILED, &error);
		return;
	}
	event_assign(clone->news, service->base, clone->tunnel.fd, EV_READ | EV_PERSIST, take_news, clone);
	event_add(clone->news, NULL);
	timer_set(clone->timer, service->settings.ready_timeout_ns);
}

/*
 * The template's RAM is a file, so a clone's anonymous pages are its own. Unlike smaps, this count takes no
 * walk of the page tables, and no lock that the clone could hold.
 */
static long private_mib(const struct clone *clone)
{
	char text[128] = "", *rest = text;
	long resident;

	if (pread(clone->statm, text, sizeof(text) - 1, 0) <= 0)
		return 0;
	resident = strtol(strchrnul(text, ' '), &rest, 10);
	return (resident - strtol(rest, NULL, 10)) * getpagesize() / (long)MIB;
}

static void take_reset(struct control *control, const json_t *reply)
{
	struct clone *clone = container_of(control, struct clone, control);
	struct service *service = clone->family->service;
	struct error error;
	long size;

	if (clone->state != CLONE_REWINDING)
		return;
	service->metrics.reset_pages += json_integer_value(json_object_get(reply, "pages"));
	if (control_refusal(reply)) {
		error_set(&error, "cannot rewind '%s': %s", clone->name, control_refusal(reply));
		give_up(clone, LOSS_FAILED, &error);
	} else if ((size = private_mib(clone)) > service->settings.max_private_mib) {
		error_set(&error, "'%s' has grown to %ld MiB, past --max-private", clone->name, size);
		give_up(clone, LOSS_GREW, &error);
	} else {
		prepare(clone);
	}
}

static void note_end(struct clone *clone)
{
	struct error error;

	error_set(&error, "'%s' has ended; see lkvm logs -n %s", clone->name, clone->name);
	give_up(clone, LOSS_ENDED, &error);
}

/* A busy clone's last words are still in the tunnel, whose end then tells the relay. */
static void take_end(struct control *control)
{
	struct clone *clone = container_of(control, struct clone, control);

	if (clone->state == CLONE_ENDING)
		destroy(clone);
	else if (clone->state != CLONE_BUSY)
		note_end(clone);
}

static void finish(struct relay *relay, enum outcome outcome, const struct error *error)
{
	struct clone *clone = container_of(relay, struct clone, relay);
	struct service *service = clone->family->service;

	service->metrics.outcomes[outcome]++;
	histogram_add(&service->metrics.serving, clone->since);
	clone->since = now_ns();
	clone->state = CLONE_REWINDING;
	if (!clone->control.input) {
		note_end(clone);
	} else if (clone->family->state == FAMILY_RETIRED) {
		end(clone);
	} else {
		control_call(&clone->control, json_pack("{ss}", "op", "reset"));
		close_tunnel(clone);
		timer_set(clone->timer, service->settings.ready_timeout_ns);
		if (outcome == OUTCOME_GUEST_FAILED || outcome == OUTCOME_TIME_LIMIT)
			diag(DIAG_INFO, DIAG_WARNING, "a connection was cut short: %s", error->text);
	}
	service_advance(service);
}

static void run_out(evutil_socket_t fd, short events, void *context)
{
	struct clone *clone = context;
	struct error error;

	(void)fd, (void)events;
	if (clone->state == CLONE_BUSY) {
		error_set(&error, "it held '%s' for all of --time-limit", clone->name);
		relay_close(&clone->relay);
		finish(&clone->relay, OUTCOME_TIME_LIMIT, &error);
	} else if (clone->state != CLONE_ENDING) {
		error_set(&error, "'%s' did not %s within --ready-timeout", clone->name,
		          clone->state == CLONE_PREPARING ? "get through its hooks" : "rewind");
		give_up(clone, LOSS_STALLED, &error);
	} else {
		control_kill_vm(&clone->control);
		control_close(&clone->control);
		destroy(clone);
	}
}

void clone_serve(struct clone *clone, int client)
{
	if (!clone->has_served)
		clone->family->rest_ns = 0;
	clone->state = CLONE_BUSY;
	clone->has_served = true;
	clone->since = now_ns();
	relay_start(&clone->relay, client);
	event_del(clone->news);
	timer_set(clone->timer, clone->family->service->settings.time_limit_ns);
}

int clone_adopt(struct family *family, const char *name, pid_t pid, struct error *error)
{
	struct service *service = family->service;
	struct clone *clone = allocate(sizeof(*clone));
	char path[32];

	clone->control = (struct control){ .pid = pid, .on_reply = take_reset, .on_end = take_end };
	copy_text(clone->name, name);
	if (control_open(&clone->control, service->base, service->home, clone->name, error) < 0) {
		free(clone);
		return -1;
	}
	clone->family = family;
	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	clone->statm = open(path, O_RDONLY | O_CLOEXEC);
	clone->timer = must_have(evtimer_new(service->base, run_out, clone));
	clone->news = must_have(event_new(service->base, -1, 0, take_news, clone));
	clone->relay.base = service->base;
	clone->relay.tunnel = &clone->tunnel;
	clone->relay.on_end = finish;
	TAILQ_INSERT_TAIL(&family->clones, clone, link);
	prepare(clone);
	return 0;
}
