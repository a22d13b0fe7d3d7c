#include "devices/fork_port.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/lasting.h"
#include "monitor/monitor.h"
#include "protocol/fork_port_abi.h"

static void note_access(struct vm *vm)
{
	if (vm->timing.first_exit || !vm->timing.requested)
		return;
	vm->timing.first_exit = now_ns();
	record_set_timing(vm->member.record, &vm->timing);
}

static void done(struct vm *vm, int status)
{
	if (!vm->ending.at && !vm->devices.fork_port.ends_silently)
		console_notice(vm, "Exit: %d", getpid());
	vm_end(vm, status, REASON_DONE);
}

static void reset_timer(struct vm *vm)
{
	struct fork_port_state *port = &vm->devices.fork_port;
	int64_t now = clock_ns(CLOCK_REALTIME);

	console_notice(vm, "Counter %u: %" PRId64, ++port->timer_resets, (now - port->timer_started) / 1000);
	port->timer_started = now;
}

static uint64_t classic_read(struct vm *vm, const struct access *access)
{
	(void)access;
	note_access(vm);
	return CLASSIC_SIGNATURE;
}

static void classic_write(struct vm *vm, const struct access *access, uint64_t value)
{
	note_access(vm);
	if ((uint8_t)value == CLASSIC_FORK && vm->devices.fork_port.forbids_forks)
		console_notice(vm, "Fork failed: --no-guest-fork forbids it");
	else if ((uint8_t)value == CLASSIC_FORK)
		fork_queue_add_guest(access->vcpu, 1, true);
	else if ((uint8_t)value == CLASSIC_TIMER_RESET)
		reset_timer(vm);
	else
		done(vm, 0);
}

static int32_t name_piece(const char *name, size_t offset)
{
	size_t size = strlen(name);
	int32_t piece = 0;

	if (offset < size)
		memcpy(&piece, name + offset, MIN(size - offset, NAME_PIECE));
	return piece;
}

static int32_t date_piece(uint32_t piece)
{
	const int64_t milliseconds = clock_ns(CLOCK_REALTIME) / 1000000;

	if (piece > 1)
		return -EINVAL;
	return (int32_t)(milliseconds >> piece * DATE_PIECE_BITS & ((1 << DATE_PIECE_BITS) - 1));
}

/* A fork is answered with the source's 0 here. The answer is changed later, in a clone or after a failure. */
static int32_t answer(struct vcpu *vcpu, uint32_t request, uint32_t argument)
{
	switch (request) {
	case REQUEST_VERSION:
		return REQUEST_SIGNATURE << 16 | REQUEST_CURRENT_VERSION;
	case REQUEST_FORK:
		if (vcpu->vm->devices.fork_port.forbids_forks)
			return -EACCES;
		if (argument == 0)
			return -EINVAL;
		fork_queue_add_guest(vcpu, argument, false);
		return 0;
	case REQUEST_DONE:
		if (argument > UINT8_MAX)
			return -EINVAL;
		done(vcpu->vm, (int)argument);
		return 0;
	case REQUEST_GENERATION:
		return (int32_t)vcpu->vm->devices.fork_port.generation;
	case REQUEST_NAME:
		return name_piece(vcpu->vm->member.name, argument);
	case REQUEST_CHECKPOINT:
		return rewind_ask_as_guest(vcpu, STEP_CHECKPOINT);
	case REQUEST_REWIND:
		return rewind_ask_as_guest(vcpu, STEP_REWIND);
	case REQUEST_DATE:
		return date_piece(argument);
	case REQUEST_NEEDS_SYNC:
		return devices_keep_writes(&vcpu->vm->virtio, true);
	default:
		return -EOPNOTSUPP;
	}
}

static uint64_t request_read(struct vm *vm, const struct access *access)
{
	uint32_t request, argument;

	note_access(vm);
	if (access->size != sizeof(request))
		return (uint32_t)-EINVAL;
	if (cpu_get_request(access->vcpu, &request, &argument) < 0)
		return (uint32_t)-EIO;
	return (uint32_t)answer(access->vcpu, request, argument);
}

static uint64_t seed_read(struct vm *vm, const struct access *access)
{
	uint64_t seed = 0;

	note_access(vm);
	if (getrandom(&seed, access->size, 0) != access->size)
		vm_end(vm, EXIT_FATAL, "the host has no random bytes to seed the guest with");
	return seed;
}

static int fork_port_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	(void)error;
	if (reason == ATTACH_BOOT)
		vm->devices.fork_port.timer_started = clock_ns(CLOCK_REALTIME);
	else
		vm->devices.fork_port.generation = vm->devices.fork_port.generation % (INT32_MAX - 1) + 1;
	return 0;
}

const struct device fork_port_device = {
	.attach = fork_port_attach,
	.ranges =
		(const struct io_range[]){
			{ SPACE_PORT, CLASSIC_PORT, 1, classic_read, classic_write, 0 },
			{ SPACE_PORT, REQUEST_PORT, 1, request_read, NULL, 0 },
			{ SPACE_PORT, SEED_PORT, 1, seed_read, NULL, 0 },
			{ 0 },
		},
};
