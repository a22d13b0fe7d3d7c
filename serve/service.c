#include "service.h"

#include <signal.h>
#include <sys/socket.h>

#include "address.h"
#include "base/diag.h"
#include "memory.h"
#include "timer.h"

/* Between attempts to replace a template that has ended. */
#define REBOOT_NS (10 * NS_PER_SECOND)

static struct clone *find_ready(const struct service *service)
{
	return service->current ? family_find(service->current, CLONE_READY) : NULL;
}

static void take_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
                            int size, void *context)
{
	struct service *service = context;
	struct clone *clone = service->queue.count ? NULL : find_ready(service);

	(void)listener, (void)peer, (void)size;
	if (clone) {
		clone_serve(clone, fd);
		histogram_add(&service->metrics.waiting, clone->since);
	} else {
		queue_add(&service->queue, fd);
	}
}

static void retire(struct family **family)
{
	if (*family)
		family_retire(*family);
	*family = NULL;
}

/*
 * Connections that the kernel has already completed are served too. The socket is shut rather than freed,
 * since a timer may still refer to its listener.
 */
static void drain(struct service *service)
{
	const int listener = evconnlistener_get_fd(service->listener);

	service->draining = true;
	retire(&service->next);
	for (int fd;
	     service->current && (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
		take_connection(NULL, fd, NULL, 0, service);
	evconnlistener_disable(service->listener);
	evconnlistener_set_cb(service->listener, NULL, NULL);
	shutdown(listener, SHUT_RD);
	service_advance(service);
}

/* Without a template, a family lasts only as long as its clones. */
static bool can_serve(const struct family *family)
{
	return family && (family->template.input || !TAILQ_EMPTY(&family->clones));
}

void service_note_failed_boot(struct service *service, const struct error *error)
{
	service->metrics.failed_boots++;
	retire(&service->next);
	if (can_serve(service->current)) {
		diag(DIAG_INFO, DIAG_ERROR, "'%s' serves on, since the new boot failed: %s",
		     service->current->names.template, error->text);
		if (!service->current->template.input)
			timer_set(service->reboot, REBOOT_NS);
		return;
	}
	diag(DIAG_INFO, DIAG_FATAL, "%s", error->text);
	service->status = EXIT_FATAL;
	retire(&service->current);
	drain(service);
}

static void boot(struct service *service)
{
	struct error error;

	retire(&service->next);
	service->next = family_boot(service, &error);
	if (!service->next)
		service_note_failed_boot(service, &error);
}

void service_take_family(struct service *service, struct family *family)
{
	retire(&service->current);
	service->current = family;
	service->next = NULL;
	service->metrics.boots++;
	evconnlistener_set_cb(service->listener, take_connection, service);
	diag(DIAG_INFO, DIAG_INFO, "serving on %s from '%s'", address_describe(service->listener).text,
	     family->names.template);
}

static void review(evutil_socket_t fd, short events, void *context)
{
	struct service *service = context;
	struct clone *clone;

	(void)fd, (void)events;
	while (service->queue.count && (clone = find_ready(service))) {
		struct waiter waiter = queue_take(&service->queue);

		clone_serve(clone, waiter.fd);
		histogram_add(&service->metrics.waiting, waiter.since);
	}
	if (service->draining) {
		if (!service->queue.count || !can_serve(service->current))
			retire(&service->current);
		if (LIST_EMPTY(&service->families))
			event_base_loopbreak(service->base);
	} else if (!service->next && !(service->current && service->current->template.input) &&
	           !evtimer_pending(service->reboot, NULL)) {
		boot(service);
	}
}

void service_advance(struct service *service)
{
	event_active(service->review, 0, 0);
}

static void take_signal(evutil_socket_t number, short events, void *context)
{
	struct service *service = context;

	(void)events;
	if (number == SIGHUP && !service->draining) {
		diag(DIAG_INFO, DIAG_INFO, "booting the image anew");
		boot(service);
	} else if (number != SIGHUP && !service->draining) {
		drain(service);
		diag(DIAG_INFO, DIAG_INFO, "finishing the open connections; signal again to drop them");
	} else if (number != SIGHUP) {
		service->status = EXIT_SIGNAL_BASE + number;
		event_base_loopbreak(service->base);
	}
}

int service_run(struct service *service)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM };
	const struct settings *settings = &service->settings;

	service->base = must_have(event_base_new());
	service->listener = address_listen(service->base, "listen", settings->listen);
	/* A client must not take a response that was cut short for a whole one. */
	socket_set_abortive(evconnlistener_get_fd(service->listener), true);
	service->home = open_home_or_die();
	service->review = must_have(event_new(service->base, -1, 0, review, service));
	service->reboot = must_have(evtimer_new(service->base, review, service));
	queue_create(&service->queue, service->base, settings, &service->metrics, service->review);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		evsignal_add(must_have(evsignal_new(service->base, signals[i], take_signal, service)), NULL);
	if (settings->metrics)
		metrics_listen(service, settings->metrics);
	service_advance(service);
	event_base_dispatch(service->base);
	return service->status;
}
