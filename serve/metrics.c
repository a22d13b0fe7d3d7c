#include "metrics.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <inttypes.h>

#include "address.h"
#include "base/util.h"
#include "clone.h"
#include "memory.h"
#include "service.h"

#define PREFIX "lkvm_serve_"

enum { CLIENT_SECONDS = 10, HEAD_MAX_BYTES = 16 << 10 };

static const double bounds[HISTOGRAM_BOUNDS] = { 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03,
	                                         0.1,    0.3,    1,     3,     10,   30 };

void histogram_add(struct histogram *histogram, int64_t since)
{
	double seconds = (double)(now_ns() - since) / NS_PER_SECOND;
	size_t bucket = 0;

	while (bucket < HISTOGRAM_BOUNDS && seconds > bounds[bucket])
		bucket++;
	histogram->counts[bucket]++;
	histogram->sum += seconds;
}

static void print_head(struct evbuffer *page, const char *name, const char *type, const char *help)
{
	evbuffer_add_printf(page, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

static void print_one(struct evbuffer *page, const char *name, const char *type, const char *help,
                      uint64_t value)
{
	print_head(page, name, type, help);
	evbuffer_add_printf(page, PREFIX "%s %" PRIu64 "\n", name, value);
}

/* `labels` ends with NULL. */
static void print_each(struct evbuffer *page, const char *name, const char *type, const char *help,
                       const char *key, const char *const *labels, const uint64_t *values)
{
	print_head(page, name, type, help);
	for (; *labels; labels++, values++)
		evbuffer_add_printf(page, PREFIX "%s{%s=\"%s\"} %" PRIu64 "\n", name, key, *labels, *values);
}

static void print_histogram(struct evbuffer *page, const char *name, const char *help,
                            const struct histogram *histogram)
{
	uint64_t count = 0;

	print_head(page, name, "histogram", help);
	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
		count += histogram->counts[i];
		evbuffer_add_printf(page, PREFIX "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds[i],
		                    count);
	}
	count += histogram->counts[HISTOGRAM_BOUNDS];
	evbuffer_add_printf(page, PREFIX "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
	evbuffer_add_printf(page, PREFIX "%s_sum %.6f\n" PREFIX "%s_count %" PRIu64 "\n", name,
	                    histogram->sum, name, count);
}

static void print_all(struct evbuffer *page, const struct service *service)
{
	static const char *const outcomes[OUTCOME_COUNT + 1] = { "served",       "client_left",
		                                                 "guest_failed", "time_limit",
		                                                 "queue_full",   "queue_time_limit" };
	static const char *const losses[LOSS_COUNT + 1] = { "ended", "stalled", "failed", "grew" };
	static const char *const states[CLONE_STATES + 1] = { "preparing", "ready", "busy", "rewinding",
		                                              "ending" };
	const struct metrics *metrics = &service->metrics;
	uint64_t clones[CLONE_STATES] = { 0 };
	const struct family *family;
	const struct clone *clone;

	LIST_FOREACH (family, &service->families, link)
		TAILQ_FOREACH (clone, &family->clones, link)
			clones[clone->state]++;
	print_each(page, "connections_total", "counter", "Connections that have ended.", "outcome", outcomes,
	           metrics->outcomes);
	print_one(page, "queued", "gauge", "Connections that wait for a clone.", service->queue.count);
	print_each(page, "clones", "gauge", "Live clones.", "state", states, clones);
	print_each(page, "clones_replaced_total", "counter", "Clones that were given up.", "reason", losses,
	           metrics->losses);
	print_one(page, "boots_total", "counter", "Boots that came into service.", metrics->boots);
	print_one(page, "failed_boots_total", "counter", "Boots that did not.", metrics->failed_boots);
	print_one(page, "reset_pages_total", "counter", "Dirty pages that rewinds copied back.",
	          metrics->reset_pages);
	print_histogram(page, "wait_seconds", "From accepting a connection until it has a clone.",
	                &metrics->waiting);
	print_histogram(page, "connection_seconds", "How long a connection held its clone.",
	                &metrics->serving);
	print_histogram(page, "rewind_seconds", "From a connection's end until its clone is ready.",
	                &metrics->rewinding);
}

static void answer(struct evhttp_request *request, void *service)
{
	print_all(evhttp_request_get_output_buffer(request), service);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  "text/plain; version=0.0.4");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

void metrics_listen(struct service *service, const char *address)
{
	struct evconnlistener *listener = address_listen(service->base, "metrics", address);
	struct evhttp *http = must_have(evhttp_new(service->base));

	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
	evhttp_set_timeout(http, CLIENT_SECONDS);
	evhttp_set_max_headers_size(http, HEAD_MAX_BYTES);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_cb(http, "/metrics", answer, service);
	must_have(evhttp_bind_listener(http, listener));
	diag(DIAG_INFO, DIAG_INFO, "metrics are at http://%s/metrics", address_describe(listener).text);
}
