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
		control_close(&family->template);
		shutdown(event_get_fd(family->guard), SHUT_WR);
	} else if (family->state < FAMILY_RETIRED && family->template.stream &&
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
void family_note_loss(struct family *family, bool at_birth, const struct error *error)
{
	if (family->state < FAMILY_SERVING) {
		service_note_failed_boot(family->service, error);
		return;
	}
	diag(DIAG_INFO, DIAG_WARNING, "%s", error->text);
	if (!at_birth || family->forking)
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

static void take_report(struct family *family, struct guard_report *report)
{
	struct service *service = family->service;

	family->template = (struct control){ NULL, report->template, take_clone, take_template_end };
	if (report->template <0 || control_open(&family->template, service->base, service->home,
	                                        family->names.template, &report->error) < 0) {
		service_note_failed_boot(service, &report->error);
		return;
	}
	family->state = FAMILY_FILLING;
	family_advance(family);
}

static void take_from_guard(evutil_socket_t fd, short events, void *context);

static int start_guard(struct family *family, bool boots, struct error *error)
{
	int fd = guard_start(&family->service->settings, &family->names, boots, error);

	if (fd < 0)
		return -1;
	event_assign(family->guard, family->service->base, fd, EV_READ | EV_PERSIST, take_from_guard, family);
	return event_add(family->guard, NULL);
}

static void destroy(struct family *family)
{
	LIST_REMOVE(family, link);
	event_free(family->guard);
	event_free(family->timer);
	free(family);
}

static void take_from_guard(evutil_socket_t fd, short events, void *context)
{
	struct family *family = context;
	struct service *service = family->service;
	struct guard_report report;
	ssize_t size = read(fd, &report, sizeof(report));

	(void)events;
	if (size == sizeof(report) && family->state == FAMILY_BOOTING)
		take_report(family, &report);
	if (size > 0 || (size < 0 && errno == EAGAIN))
		return;
	event_del(family->guard);
	close(fd);
	if (family->state == FAMILY_ENDING) {
		destroy(family);
		service_advance(service);
		return;
	}
	if (start_guard(family, false, &report.error) < 0)
		die(EXIT_FATAL, "%s; end them with lkvm stop --tree -n %s", report.error.text,
		    family->names.booted);
	if (family->state == FAMILY_BOOTING) {
		error_set(&report.error, "the process that was booting the image was killed");
		service_note_failed_boot(service, &report.error);
	}
}

struct family *family_boot(struct service *service, struct error *error)
{
	struct family *family = allocate(sizeof(*family));
	struct family_names *names = &family->names;

	family->service = service;
	snprintf(names->template, NAME_SIZE, "%s-%d-%u", service->settings.prefix, getpid(),
	         ++service->boots);
	snprintf(names->booted, NAME_SIZE, "%.50s-boot", names->template);
	TAILQ_INIT(&family->clones);
	family->guard = must_have(event_new(service->base, -1, 0, take_from_guard, family));
	family->timer = must_have(evtimer_new(service->base, run_out, family));
	LIST_INSERT_HEAD(&service->families, family, link);
	if (start_guard(family, true, error) == 0)
		return family;
	destroy(family);
	return NULL;
}
