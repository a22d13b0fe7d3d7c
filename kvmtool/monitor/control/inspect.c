#include "monitor/control/inspect.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/serial_input.h"
#include "devices/virtio/balloon.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"
#include "protocol/statistics.h"

static_assert((int)BALLOON_MAX_ASKERS >= (int)SERVER_MAX_CONNECTIONS, "each client may wait for statistics");

static struct balloon *find_balloon(const struct monitor *monitor, struct error *error)
{
	struct balloon *balloon = balloon_find(&monitor->machine);

	if (!balloon)
		error_set(error, "'%s' has no balloon; start it with --balloon", monitor->member.name);
	return balloon && monitor_check_runnable(monitor, error) == 0 ? balloon : NULL;
}

static int move_balloon(struct monitor *monitor, int64_t mib, uint32_t *target, uint32_t *actual,
                        struct error *error)
{
	struct balloon *balloon = find_balloon(monitor, error);

	if (!balloon)
		return -1;
	balloon_move(&monitor->machine, balloon, mib, target, actual);
	return 0;
}

static int ask_statistics(struct monitor *monitor, statistics_answer *answer, struct connection *connection,
                          struct error *error)
{
	struct balloon *balloon = find_balloon(monitor, error);
	const bool is_paused = monitor->process.threads.holds & HOLD_PAUSED;

	return balloon ? balloon_ask_statistics(&monitor->machine, balloon, is_paused, answer, connection,
	                                        error)
	               : -1;
}

int inspect_balloon(struct monitor *monitor, struct connection *connection, json_t *request,
                    struct error *error)
{
	const char *operation;
	uint32_t target, actual;
	json_error_t problem;
	json_int_t mib = 0;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?I}", "op", &operation, "mib", &mib) < 0)
		return fail(error, "a balloon request takes an integer mib: %s", problem.text);
	if (move_balloon(monitor, mib, &target, &actual, error) < 0)
		return -1;
	reply_json(monitor, connection, json_pack("{sisi}", "target_mib", target, "actual_mib", actual));
	return 0;
}

void inspect_classic_balloon(struct monitor *monitor, struct connection *connection, const char *payload,
                             size_t size)
{
	uint32_t target, actual;
	struct error ignored;
	int32_t mib;

	if (size == sizeof(mib)) {
		memcpy(&mib, payload, size);
		move_balloon(monitor, mib, &target, &actual, &ignored);
	}
	connection_finish(monitor, connection, NULL, 0);
}

static void answer_stat(struct machine *machine, void *asker, const uint64_t values[BALLOON_STATISTICS])
{
	struct monitor *monitor = container_of(machine, struct monitor, machine);
	json_t *reply = json_object();

	for (size_t tag = 0; tag < BALLOON_STATISTICS; tag++)
		json_object_set_new(reply, statistics[tag].key,
		                    values[tag] > INT64_MAX ? json_null()
		                                            : json_integer((json_int_t)values[tag]));
	reply_json(monitor, asker, reply);
}

int inspect_stat(struct monitor *monitor, struct connection *connection, json_t *request, struct error *error)
{
	if (json_object_size(request) != 1)
		return fail(error, "a stat request takes no key but op");
	return ask_statistics(monitor, answer_stat, connection, error);
}

static void answer_classic_stat(struct machine *machine, void *asker,
                                const uint64_t values[BALLOON_STATISTICS])
{
	struct monitor *monitor = container_of(machine, struct monitor, machine);
	struct classic_statistic records[BALLOON_STATISTICS];

	for (size_t tag = 0; tag < BALLOON_STATISTICS; tag++)
		records[tag] = (struct classic_statistic){ tag, values[tag] == UINT64_MAX ? 0 : values[tag] };
	connection_finish(monitor, asker, records, sizeof(records));
}

/* The reply has no room for an error, and without one the client would wait for ever. */
void inspect_classic_stat(struct monitor *monitor, struct connection *connection)
{
	struct error ignored;

	if (ask_statistics(monitor, answer_classic_stat, connection, &ignored) < 0)
		connection_close(monitor, connection);
}

static int dump_vcpus(struct monitor *monitor, char **text, struct error *error)
{
	size_t size;
	FILE *stream;

	if (vm_save(&monitor->vm, error) < 0)
		return -1;
	stream = open_memstream(text, &size);
	if (!stream)
		return fail_errno(error, "cannot make the dump");
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++)
		arch_dump_cpu(&monitor->vm.vcpus[i], stream);
	fclose(stream);
	return 0;
}

/* The caller frees `*dump`, which stays NULL unless one is asked for. */
static int debug(struct monitor *monitor, const struct classic_debug *order, char **dump, struct error *error)
{
	int result = 0;

	if (monitor_check_runnable(monitor, error) < 0)
		return -1;
	if (order->actions & DEBUG_NMI && order->vcpu >= monitor->vm.vcpu_count)
		return fail(error, "'%s' has no vCPU %u; give one from 0 to %u", monitor->member.name,
		            order->vcpu, monitor->vm.vcpu_count - 1);
	if (order->actions & DEBUG_SYSRQ &&
	    serial_input_send_sysrq(&monitor->machine, order->sysrq, error) < 0)
		return -1;
	vcpus_hold(monitor, HOLD_INSPECTING);
	vcpus_await_parked(monitor);
	if (order->actions & DEBUG_DUMP)
		result = dump_vcpus(monitor, dump, error);
	if (result == 0 && order->actions & DEBUG_NMI)
		result = arch_send_nmi(&monitor->vm.vcpus[order->vcpu], error);
	vcpus_release(monitor, HOLD_INSPECTING);
	return result;
}

int inspect_debug(struct monitor *monitor, struct connection *connection, json_t *request,
                  struct error *error)
{
	const char *operation, *sysrq = NULL;
	struct classic_debug order;
	int wants_dump = false, result;
	json_int_t vcpu = 0;
	json_error_t problem;
	char *dump = NULL;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?bs?Is?s}", "op", &operation, "dump",
	                   &wants_dump, "nmi", &vcpu, "sysrq", &sysrq) < 0)
		return fail(error,
		            "a debug request takes a boolean dump, an integer nmi and a string sysrq: %s",
		            problem.text);
	if (sysrq && strlen(sysrq) != 1)
		return fail(error, "a SysRq is one character, such as h for help");
	order = (struct classic_debug){
		.actions = (wants_dump ? DEBUG_DUMP : 0) | (json_object_get(request, "nmi") ? DEBUG_NMI : 0) |
		           (sysrq ? DEBUG_SYSRQ : 0),
		.vcpu = MIN((uint64_t)vcpu, UINT32_MAX),
		.sysrq = sysrq ? *sysrq : 0,
	};
	result = debug(monitor, &order, &dump, error);
	if (result == 0)
		reply_json(monitor, connection, json_pack("{ss*}", "dump", dump));
	free(dump);
	return result;
}

/* A dump is text up to the end of the connection, and fits the socket's buffer. */
void inspect_classic_debug(struct monitor *monitor, struct connection *connection, const char *payload,
                           size_t size)
{
	struct classic_debug order = { 0 };
	struct error error;
	char *dump = NULL;
	int socket;

	memcpy(&order, payload, MIN(size, sizeof(order)));
	if (debug(monitor, &order, &dump, &error) < 0)
		console_notice(monitor, "Debugging failed: %s", error.text);
	if (size == sizeof(order) && !(order.actions & DEBUG_DUMP)) {
		connection_finish(monitor, connection, NULL, 0);
	} else {
		socket = connection_take_socket(monitor, connection);
		if (dump)
			send(socket, dump, strlen(dump), MSG_NOSIGNAL);
		close(socket);
	}
	free(dump);
}
