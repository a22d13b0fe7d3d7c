#include "monitor/control/requests.h"

#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "monitor/clone/restrictions.h"
#include "monitor/control/adjust.h"
#include "monitor/control/disk_request.h"
#include "monitor/control/inspect.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"
#include "protocol/network_json.h"

static void reply_word(struct monitor *monitor, struct connection *connection, int32_t value)
{
	connection_finish(monitor, connection, &value, sizeof(value));
}

static json_t *describe_clones(const struct monitor *monitor, const struct fork_outcome *outcome)
{
	json_t *clones = json_array();

	for (const struct clone_report *clone = outcome->clones; clone < outcome->clones + outcome->count;
	     clone++) {
		json_t *item =
			json_pack("{sssisi}", "name", clone->name, "pid", clone->pid, "index", clone->index);

		timing_describe(&clone->timing, item);
		network_status_describe(&clone->network, item);
		json_array_append_new(clones, item);
	}
	return json_pack("{sssIso}", "source", monitor->member.name, "pause_us",
	                 (json_int_t)outcome->pause_ns / 1000, "clones", clones);
}

static void answer_fork(struct monitor *monitor, void *asker, const struct fork_outcome *outcome)
{
	reply_json(monitor, asker,
	           outcome->error ? reply_describe_error(outcome->error) : describe_clones(monitor, outcome));
}

static int check_pool_size(json_int_t size, struct error *error)
{
	return size < 0 || size > POOL_MAX ? fail(error, "the pool must be from 0 to %d", POOL_MAX) : 0;
}

static int check_live_pool(const struct monitor *monitor, json_int_t size, struct error *error)
{
	return size && monitor->vm.ram.hugetlbfs ? fail(error, NO_POOL_WITH_HUGETLBFS)
	                                         : check_pool_size(size, error);
}

static int serve_fork(struct monitor *monitor, struct connection *connection, json_t *request,
                      int64_t requested, struct error *error)
{
	struct fork_order order = { .numbered = json_object_get(request, "count"), .requested = requested };
	const char *operation, *name = NULL, *network = NULL;
	json_int_t count = 1, pool = 0, owner = 0, memory = 0;
	json_error_t problem;
	json_t *resettable = json_false();
	int detach = false;
	double timeout = 0, cpu = 0;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?ss?Is?bs?os?Fs?Is?Is?ss?Is?F}", "op",
	                   &operation, "name", &name, "count", &count, "detach", &detach, "resettable",
	                   &resettable, "timeout", &timeout, "pool", &pool, "owner", &owner, "network",
	                   &network, "memory", &memory, "cpu", &cpu) < 0)
		return fail(
			error,
			"a fork takes a string name and network, an integer count, pool and memory, a boolean detach, "
			"a numeric timeout and cpu, and resettable: %s",
			problem.text);
	if (count < 1 || count > CLONES_MAX)
		return fail(error, "the count must be from 1 to %d", CLONES_MAX);
	if (check_live_pool(monitor, pool, error) < 0)
		return -1;
	if (json_is_true(resettable))
		order.resettable = RESETTABLE_BY_ALL;
	else if (!strcmp(json_string_value(resettable) ?: "", "host"))
		order.resettable = RESETTABLE_BY_HOST;
	else if (!json_is_false(resettable))
		return fail(error, "resettable must be true, false or \"host\"");
	if (timeout < 0 || timeout > TIMEOUT_MAX_SECONDS)
		return fail(error, "the timeout must be from 0 to %d seconds", TIMEOUT_MAX_SECONDS);
	if (name && name_check(name, error) < 0)
		return -1;
	copy_text(order.name, name ? name : "");
	order.count = count;
	order.pool = pool;
	order.owner = owner;
	order.detach = detach;
	order.timeout_ns = (int64_t)(timeout * NS_PER_SECOND);
	if ((json_object_get(request, "memory") &&
	     restrictions_limit_memory(monitor, &order, memory, error) < 0) ||
	    (json_object_get(request, "cpu") && restrictions_limit_cpu(monitor, &order, cpu, error) < 0) ||
	    (network && restrictions_narrow_network(monitor, &order, network, error) < 0) ||
	    fork_queue_add(monitor, &order, answer_fork, connection, error) < 0) {
		restrictions_release(&order);
		return -1;
	}
	return 0;
}

static void answer_template(struct monitor *monitor, void *asker, const struct fork_outcome *outcome)
{
	const struct clone_report *made = outcome->clones;
	json_t *reply;

	if (outcome->error) {
		reply = reply_describe_error(outcome->error);
	} else {
		reply = json_pack("{sssIsssi}", "source", monitor->member.name, "pause_us",
		                  (json_int_t)outcome->pause_ns / 1000, "name", made->name, "pid", made->pid);
		template_status_describe(&made->template, reply);
	}
	reply_json(monitor, asker, reply);
}

static int serve_template(struct monitor *monitor, struct connection *connection, json_t *request,
                          struct error *error)
{
	struct fork_order order = { .count = 1, .template = true };
	const char *operation, *name;
	int working_set = true;
	json_int_t pool = 0, owner = 0;
	json_error_t problem;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sssss?Is?bs?I}", "op", &operation, "name", &name,
	                   "pool", &pool, "working_set", &working_set, "owner", &owner) < 0)
		return fail(error,
		            "a template takes a string name, an integer pool and a boolean working_set: %s",
		            problem.text);
	if (check_pool_size(pool, error) < 0 || name_check(name, error) < 0)
		return -1;
	copy_text(order.name, name);
	order.owner = owner;
	order.pool = pool;
	order.working_set = working_set;
	return fork_queue_add(monitor, &order, answer_template, connection, error);
}

static int serve_pool(struct monitor *monitor, struct connection *connection, json_t *request,
                      struct error *error)
{
	const char *operation;
	json_error_t problem;
	json_int_t size;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sssI}", "op", &operation, "size", &size) < 0)
		return fail(error, "a pool request takes an integer size: %s", problem.text);
	if (check_live_pool(monitor, size, error) < 0 || monitor_check_runnable(monitor, error) < 0)
		return -1;
	live_pool_set_size(monitor, size);
	reply_json(monitor, connection, json_object());
	return 0;
}

static int serve_console(struct monitor *monitor, struct connection *connection, json_t *request,
                         struct error *error)
{
	int socket;

	if (json_object_size(request) != 1)
		return fail(error, "a console request takes no key but op");
	if (monitor_check_runnable(monitor, error) < 0)
		return -1;
	socket = connection_take_socket(monitor, connection);
	if (console_add_client(monitor, socket, error) == 0) {
		reply_json_now(socket, json_pack("{sisb}", "pid", getpid(), "input",
		                                 !monitor->process.console.detached));
	} else {
		reply_json_now(socket, reply_describe_error(error));
		close(socket);
	}
	return 0;
}

static int serve_operation(struct monitor *monitor, struct connection *connection, json_t *request,
                           int64_t requested, struct error *error)
{
	static const struct {
		const char *name;
		int (*serve)(struct monitor *, struct connection *, json_t *, struct error *);
	} others[] = {
		{ "reset", rewind_serve_reset }, { "checkpoint", rewind_serve_checkpoint },
		{ "template", serve_template },  { "console", serve_console },
		{ "disk", disk_serve_request },  { "balloon", inspect_balloon },
		{ "stat", inspect_stat },        { "debug", inspect_debug },
		{ "save", save_serve_request },  { "migrate", migrate_serve_request },
		{ "pool", serve_pool },          { "forward", adjust_forward },
		{ "timeout", adjust_timeout },
	};
	const char *name = json_string_value(json_object_get(request, "op")) ?: "";

	if (!strcmp(name, "fork"))
		return serve_fork(monitor, connection, request, requested, error);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (!strcmp(name, others[i].name))
			return others[i].serve(monitor, connection, request, error);
	return fail(error,
	            "the request must be an object whose op is fork, template, pool, console, disk, balloon, "
	            "stat, debug, checkpoint, reset, forward, timeout, save or migrate");
}

static void serve_json(struct monitor *monitor, struct connection *connection, const char *payload,
                       size_t size)
{
	int64_t requested = now_ns();
	json_error_t problem;
	json_t *request = json_loadb(payload, size, JSON_REJECT_DUPLICATES, &problem);
	struct error error;
	int result = request ? serve_operation(monitor, connection, request, requested, &error)
	                     : fail(&error, "the request is not JSON: %s", problem.text);

	json_decref(request);
	if (result < 0)
		reply_json(monitor, connection, reply_describe_error(&error));
}

/* HyperFork's message has no reply, so a failure can only be logged. */
static void answer_classic_fork(struct monitor *monitor, void *asker, const struct fork_outcome *outcome)
{
	if (outcome->error)
		console_notice(monitor, "Fork failed: %s", outcome->error->text);
	connection_finish(monitor, asker, NULL, 0);
}

static int parse_classic_fork(const char *payload, size_t size, struct fork_order *order, struct error *error)
{
	struct classic_fork fork = { 0 };

	memcpy(&fork, payload, MIN(size, sizeof(fork)));
	if (size < sizeof(fork) || fork.name_size > size - sizeof(fork))
		return fail(error, "the request is shorter than it says");
	if (fork.name_size > NAME_MAX_BYTES || memchr(payload + sizeof(fork), '\0', fork.name_size))
		return fail(error, "the name is over %d bytes or has a zero byte; choose another",
		            NAME_MAX_BYTES);
	memcpy(order->name, payload + sizeof(fork), fork.name_size);
	order->detach = fork.detach;
	return fork.name_size ? name_check(order->name, error) : 0;
}

static void serve_classic_fork(struct monitor *monitor, struct connection *connection, const char *payload,
                               size_t size)
{
	struct fork_order order = { .count = 1, .requested = now_ns() };
	struct error error;

	if (parse_classic_fork(payload, size, &order, &error) < 0 ||
	    fork_queue_add(monitor, &order, answer_classic_fork, connection, &error) < 0)
		answer_classic_fork(monitor, connection, &(struct fork_outcome){ .error = &error });
}

void request_serve(struct monitor *monitor, struct connection *connection,
                   const struct message_header *header, const char *payload)
{
	switch (header->type) {
	case MESSAGE_JSON:
		serve_json(monitor, connection, payload, header->size);
		return;
	case MESSAGE_FORK:
		serve_classic_fork(monitor, connection, payload, header->size);
		return;
	case MESSAGE_PID:
		reply_word(monitor, connection, getpid());
		return;
	case MESSAGE_STATE:
		reply_word(monitor, connection,
		           monitor->process.threads.holds & (HOLD_PAUSED | HOLD_FROZEN) ? STATE_PAUSED
		                                                                        : STATE_RUNNING);
		return;
	case MESSAGE_BALLOON:
		inspect_classic_balloon(monitor, connection, payload, header->size);
		return;
	case MESSAGE_DEBUG:
		inspect_classic_debug(monitor, connection, payload, header->size);
		return;
	case MESSAGE_STAT:
		inspect_classic_stat(monitor, connection);
		return;
	case MESSAGE_PAUSE:
		if (migration_is_settled(monitor))
			break;
		vcpus_hold(monitor, HOLD_PAUSED);
		vcpus_await_parked(monitor);
		break;
	case MESSAGE_RESUME:
		if (!migration_is_settled(monitor))
			vcpus_release(monitor, HOLD_PAUSED);
		break;
	case MESSAGE_STOP:
		monitor_end_by_signal(monitor, 0);
		break;
	default:
		break;
	}
	connection_finish(monitor, connection, NULL, 0);
}
