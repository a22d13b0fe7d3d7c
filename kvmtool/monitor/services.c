#include "monitor/services.h"

#include <assert.h>
#include <errno.h>

#include "base/util.h"
#include "devices/virtio/hvc.h"
#include "monitor/monitor.h"

static_assert((int)HVC_MAX_OUTPUT >= (int)LOG_CAPACITY, "the log could hold output that is dropped");

static struct monitor *monitor_of(struct machine *machine)
{
	return container_of(machine, struct monitor, machine);
}

static void notice(struct machine *machine, const char *text)
{
	console_notice(monitor_of(machine), "%s", text);
}

static void end(struct machine *machine, int status, const char *reason)
{
	monitor_end(monitor_of(machine), status, "%s", reason);
}

static void output(struct machine *machine, unsigned int unit, const void *bytes, size_t size)
{
	console_output(monitor_of(machine), unit, bytes, size);
}

static void input_drained(struct machine *machine)
{
	console_input_drained(monitor_of(machine));
}

static void note_first_exit(struct machine *machine)
{
	struct monitor *monitor = monitor_of(machine);
	struct timing *timing = &monitor->process.timing;

	if (timing->first_exit || !timing->requested)
		return;
	timing->first_exit = now_ns();
	record_set_timing(monitor->member.record, timing);
}

static void done(struct machine *machine, int status, int killing_signal)
{
	struct monitor *monitor = monitor_of(machine);

	if (!monitor->process.ending.at && !monitor->ends_silently)
		console_notice(monitor, "Exit: %d", getpid());
	if (killing_signal)
		monitor_end(monitor, status, REASON_COMMAND_KILLED "%d", killing_signal);
	else
		monitor_end(monitor, status, REASON_DONE);
}

/* The source's answer is 0. It is changed later, in a clone or after a failure. */
static int32_t fork_for_guest(struct machine *machine, struct vcpu *vcpu, uint32_t count, bool classic)
{
	struct monitor *monitor = monitor_of(machine);

	if (monitor->forbids_guest_forks && classic)
		console_notice(monitor, "Fork failed: --no-guest-fork forbids it");
	if (monitor->forbids_guest_forks)
		return -EACCES;
	if (count == 0)
		return -EINVAL;
	fork_queue_add_guest(monitor, vcpu, count, classic);
	return 0;
}

static int32_t rewind_for_guest(struct machine *machine, struct vcpu *vcpu, enum rewind_step step)
{
	return rewind_ask_as_guest(monitor_of(machine), vcpu, step);
}

static int listen_vsock(struct machine *machine, struct error *error)
{
	return member_listen_vsock(&monitor_of(machine)->member, error);
}

static int connect_vsock(struct machine *machine, uint32_t port)
{
	return member_connect_vsock(&monitor_of(machine)->member, port);
}

static int listen_forward(struct machine *machine, uint32_t place, uint32_t index, uint16_t *port,
                          struct error *error)
{
	return member_listen_forward(&monitor_of(machine)->member, place, index, port, error);
}

static int start_nat(struct machine *machine, uint32_t place, const uint8_t *guest_mac, struct error *error)
{
	return member_start_nat(&monitor_of(machine)->member, place, guest_mac, error);
}

static int open_tap(struct machine *machine, uint32_t place, const uint8_t *host_mac, int *lifeline,
                    struct error *error)
{
	return member_open_tap(&monitor_of(machine)->member, place, host_mac, lifeline, error);
}

const struct host_services monitor_services = {
	.notice = notice,
	.end = end,
	.output = output,
	.input_drained = input_drained,
	.note_fork_port_access = note_first_exit,
	.done = done,
	.fork = fork_for_guest,
	.rewind = rewind_for_guest,
	.listen_vsock = listen_vsock,
	.connect_vsock = connect_vsock,
	.listen_forward = listen_forward,
	.start_nat = start_nat,
	.open_tap = open_tap,
};
