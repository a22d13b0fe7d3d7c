#include "monitor/control/adjust.h"

#include "base/util.h"
#include "devices/net/net.h"
#include "devices/net/user.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"

#define TIMEOUT_MAX_NS (TIMEOUT_MAX_SECONDS * NS_PER_SECOND)

int adjust_forward(struct monitor *monitor, struct connection *connection, json_t *request,
                   struct error *error)
{
	struct card *card = network_find(&monitor->machine.virtio, CARD_USER);
	json_int_t guest_port, host_port = 0;
	const char *operation;
	struct forward forward;
	json_error_t problem;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sssIs?I}", "op", &operation, "guest_port",
	                   &guest_port, "host_port", &host_port) < 0)
		return fail(error, "a forward request takes an integer guest_port and host_port: %s",
		            problem.text);
	if (guest_port < 1 || guest_port > UINT16_MAX || host_port < 0 || host_port > UINT16_MAX)
		return fail(error, "a port must be from 1 to %d", UINT16_MAX);
	if (monitor_check_runnable(monitor, error) < 0)
		return -1;
	if (!card)
		return fail(error,
		            "'%s' has no user-mode card to forward to; start it with --network mode=user",
		            monitor->member.name);
	if (monitor->process.saving.migration)
		return fail(error, "'%s' is migrating; forward the port once it has arrived",
		            monitor->member.name);
	forward = (struct forward){ host_port, guest_port };
	if (user_card_forward(&monitor->machine, card, &forward, error) < 0)
		return -1;
	record_set_network(monitor->member.record, &monitor->machine.network);
	reply_json(monitor, connection,
	           json_pack("{sisi}", "host_port", forward.host_port, "guest_port", forward.guest_port));
	return 0;
}

static json_t *describe_time_left(int64_t deadline)
{
	const int64_t left_ms = MAX(deadline - now_ns(), 0) / (NS_PER_SECOND / 1000);

	return json_pack("{so}", "seconds",
	                 deadline == NO_DEADLINE ? json_null() : json_real((double)left_ms / 1000));
}

int adjust_timeout(struct monitor *monitor, struct connection *connection, json_t *request,
                   struct error *error)
{
	const bool sets = json_object_get(request, "seconds"), extends = json_object_get(request, "extend");
	struct member *member = &monitor->member;
	const int64_t now = now_ns(), from = sets ? now : member->deadline;
	const char *operation;
	json_error_t problem;
	double seconds = 1;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?Fs?F}", "op", &operation, "seconds",
	                   &seconds, "extend", &seconds) < 0)
		return fail(error, "a timeout request takes a numeric seconds or extend: %s", problem.text);
	if (sets && extends)
		return fail(error, "a timeout is either set or extended; give one of the two");
	if (seconds <= 0 || seconds > TIMEOUT_MAX_SECONDS)
		return fail(error, "the time must be above 0, and at most %d seconds", TIMEOUT_MAX_SECONDS);
	if (monitor_check_runnable(monitor, error) < 0)
		return -1;
	if ((sets || extends) && from != NO_DEADLINE &&
	    member_set_deadline(member, MIN(from + (int64_t)(seconds * NS_PER_SECOND), now + TIMEOUT_MAX_NS),
	                        error) < 0)
		return -1;
	reply_json(monitor, connection, describe_time_left(member->deadline));
	return 0;
}
