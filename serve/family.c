#include "family.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "memory.h"
#include "service.h"
#include "timer.h"

#define REST_LEAST_NS (NS_PER_SECOND / 20)
#define REST_MOST_NS (5 * NS_PER_SECOND)

struct clone *family_find(const struct family *family, enum clone_state state)
{
	struct clone *clone;

	TAILQ_FOREACH (clone, &family->clones, link)
		if (clone->state == state)
			break;
	return clone;
}

static long count_clones(const struct family *family)
{
	const struct clone *clone;
	long count = 0;

	TAILQ_FOREACH (clone, &family->clones, link)
		count++;
	return count;
}

static void name_clone(const struct family *family, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%.50s-%u", family->names.template, family->forks);
}

/* "host" keeps the guest from setting a checkpoint of its own, which would carry a request into the next. */
static void fork_clone(struct family *family)
{
	char name[NAME_SIZE];

	family->forks++;
	family->forking = true;
	name_clone(family, name);
	control_call(&family->template,
	             json_pack("{ssssss}", "op", "fork", "name", name, "resettable", "host"));
	timer_set(family->timer, family->service->settings.ready_timeout_ns);
}

void family_advance(struct family *family)
{
	if (family->state == FAMILY_RETIRED && TAILQ_EMPTY(&family->clones)) {
		family->state = FAMILY_ENDING;
		evtimer_del(family->timer);
		event_del(family->report);
		preparer_end(&family->preparer);
		control_stop_vm(&family->template);
		control_close(&family->template);
		shutdown(event_get_fd(family->keeper), SHUT_WR);
		event_add(family->keeper, NULL);
	} else if (family->state < FAMILY_RETIRED && family->template.input &&
	           !evtimer_pending(family->timer, NULL) &&
	           count_clones(family) < family->service->settings.concurrency) {
		fork_clone(family);
	}
	service_advance(family->service);
}

void family_retire(struct family *family)
{
	struct clone *clone;

	if (family->state >= FAMILY_RETIRED)
		return;
	family->state = FAMILY_RETIRED;
	TAILQ_FOREACH (clone, &family->clones, link)
		clone_dismiss(clone);
	family_advance(family);
}

void family_note_ready(struct family *family, struct clone *clone)
{
	TAILQ_REMOVE(&family->clones, clone, link);
	TAILQ_INSERT_HEAD(&family->clones, clone, link);
	if (family->state == FAMILY_FILLING && !family_find(family, CLONE_PREPARING) &&
	    count_clones(family) == family->service->settings.concurrency) {
		family->state = FAMILY_SERVING;
		service_take_family(family->service, family);
	}
	service_advance(family->service);
}

/* Clones that fail as fast as they are made would take the host's time from those that work. */
void family_note_loss(struct family *family, bool was_unused, const struct error *error)
{
	if (family->state < FAMILY_SERVING) {
		service_note_failed_boot(family->service, error);
		return;
	}
	diag(DIAG_INFO, DIAG_WARNING, "%s", error->text);
	if (!was_unused || family->forking)
		return;
	family->rest_ns = MIN(MAX(2 * family->rest_ns, REST_LEAST_NS), REST_MOST_NS);
	timer_set(family->timer, family->rest_ns);
}

static void take_clone(struct control *template, const json_t *reply)
{
	struct family *family = container_of(template, struct family, template);
	const json_t *made = json_array_get(json_object_get(reply, "clones"), 0);
	char name[NAME_SIZE];
	struct error error;

	if (!family->forking)
		return;
	family->forking = false;
	evtimer_del(family->timer);
	name_clone(family, name);
	if (control_refusal(reply)) {
		error_set(&error, "cannot clone '%s': %s", family->names.template, control_refusal(reply));
		family_note_loss(family, true, &error);
	} else if (family->state < FAMILY_RETIRED &&
	           clone_adopt(family, name, (pid_t)json_integer_value(json_object_get(made, "pid")),
	                       &error) < 0) {
		family_note_loss(family, true, &error);
	}
	family_advance(family);
}

static void lose_template(struct family *family, const char *how)
{
	struct error error;

	control_close(&family->template);
	family->forking = false;
	evtimer_del(family->timer);
	error_set(&error, "the template '%s' %s", family->names.template, how);
	if (family->state < FAMILY_RETIRED)
		family_note_loss(family, false, &error);
	family_advance(family);
}

static void take_template_end(struct control *template)
{
	lose_template(container_of(template, struct family, template), "has ended");
}

static void run_out(evutil_socket_t fd, short events, void *context)
{
	struct family *family = context;

	(void)fd, (void)events;
	if (family->forking) {
		control_kill_vm(&family->template);
		lose_template(family, "made no clone within --ready-timeout, and was killed");
	} else {
		family_advance(family);
	}
}

static void take_report(evutil_socket_t fd, short events, void *context)
{
	struct family *family = context;
	struct service *service = family->service;
	struct preparer_report report;

	(void)events;
	if (read(fd, &report, sizeof(report)) != sizeof(report))
		report.template = fail(&report.error, "the process that was booting the image was killed");
	preparer_end(&family->preparer);
	family->template = (struct control){ .pid = report.template,
		                             .on_reply = take_clone,
		                             .on_end = take_template_end };
	if (report.template == -1 || control_open(&family->template, service->base, service->home,
	                                          family->names.template, &report.error) < 0) {
		service_note_failed_boot(service, &report.error);
		return;
	}
	family->state = FAMILY_FILLING;
	family_advance(family);
}

static void destroy(evutil_socket_t fd, short events, void *context)
{
	struct family *family = context;

	(void)events;
	service_advance(family->service);
	LIST_REMOVE(family, link);
	event_free(family->report);
	event_free(family->keeper);
	event_free(family->timer);
	close(fd);
	free(family);
}

struct family *family_boot(struct service *service, struct error *error)
{
	struct family *family = allocate(sizeof(*family));
	struct family_names *names = &family->names;
	int keeper;

	snprintf(names->template, NAME_SIZE, "%s-%d-%u", service->settings.prefix, getpid(),
	         ++service->boots);
	snprintf(names->booted, NAME_SIZE, "%.50s-boot", names->template);
	keeper = preparer_start(&family->preparer, &service->settings, names, error);
	if (keeper < 0) {
		free(family);
		return NULL;
	}
	family->service = service;
	TAILQ_INIT(&family->clones);
	family->report =
		must_have(event_new(service->base, family->preparer.report, EV_READ, take_report, family));
	family->keeper = must_have(event_new(service->base, keeper, EV_READ, destroy, family));
	family->timer = must_have(evtimer_new(service->base, run_out, family));
	event_add(family->report, NULL);
	LIST_INSERT_HEAD(&service->families, family, link);
	return family;
}
