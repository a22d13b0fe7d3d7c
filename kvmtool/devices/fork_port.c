/* The ports through which a guest forks, ends and times itself. protocol/fork_port_abi.h has their values. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/machine.h"
#include "protocol/fork_port_abi.h"

struct fork_port_state {
	uint32_t generation;
	uint32_t timer_resets;
	int64_t timer_started; /* wall time in nanoseconds */
};

static void reset_timer(struct device *device)
{
	struct fork_port_state *port = device->state;
	int64_t now = clock_ns(CLOCK_REALTIME);

	machine_notice(device->machine, "Counter %u: %" PRId64, ++port->timer_resets,
	               (now - port->timer_started) / 1000);
	port->timer_started = now;
}

static uint64_t classic_read(struct device *device, uint64_t offset, const struct access *access)
{
	(void)offset, (void)access;
	device->machine->host->note_fork_port_access(device->machine);
	return CLASSIC_SIGNATURE;
}

static void classic_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	struct machine *machine = device->machine;

	(void)offset;
	machine->host->note_fork_port_access(machine);
	if ((uint8_t)value == CLASSIC_FORK)
		machine->host->fork(machine, access->vcpu, 1, true);
	else if ((uint8_t)value == CLASSIC_TIMER_RESET)
		reset_timer(device);
	else
		machine->host->done(machine, 0, 0);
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

static bool writes_outlast_vm(const struct machine *machine)
{
	const struct host_needs needs = virtio_list_needs(&machine->virtio);

	return needs.writes_folders || needs.writes_images;
}

static int32_t answer(struct machine *machine, struct vcpu *vcpu, uint32_t request, uint32_t argument)
{
	switch (request) {
	case REQUEST_VERSION:
		return REQUEST_SIGNATURE << 16 | REQUEST_CURRENT_VERSION;
	case REQUEST_FORK:
		return machine->host->fork(machine, vcpu, argument, false);
	case REQUEST_DONE:
		if (argument > UINT8_MAX)
			return -EINVAL;
		machine->host->done(machine, (int)argument, 0);
		return 0;
	case REQUEST_GENERATION:
		return (int32_t)machine->generation;
	case REQUEST_NAME:
		return name_piece(machine->name, argument);
	case REQUEST_CHECKPOINT:
		return machine->host->rewind(machine, vcpu, STEP_CHECKPOINT);
	case REQUEST_REWIND:
		return machine->host->rewind(machine, vcpu, STEP_REWIND);
	case REQUEST_DATE:
		return date_piece(argument);
	case REQUEST_NEEDS_SYNC:
		return writes_outlast_vm(machine);
	case REQUEST_KILLED:
		if (argument < 1 || argument >= NSIG)
			return -EINVAL;
		machine->host->done(machine, EXIT_SIGNAL_BASE + (int)argument, (int)argument);
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static uint64_t request_read(struct device *device, uint64_t offset, const struct access *access)
{
	uint32_t request, argument;

	(void)offset;
	device->machine->host->note_fork_port_access(device->machine);
	if (access->size != sizeof(request))
		return (uint32_t)-EINVAL;
	if (arch_get_request(access->vcpu, &request, &argument) < 0)
		return (uint32_t)-EIO;
	return (uint32_t)answer(device->machine, access->vcpu, request, argument);
}

static uint64_t seed_read(struct device *device, uint64_t offset, const struct access *access)
{
	struct machine *machine = device->machine;
	uint64_t seed = 0;

	(void)offset;
	machine->host->note_fork_port_access(machine);
	if (getrandom(&seed, access->size, 0) != access->size)
		machine->host->end(machine, EXIT_FATAL,
		                   "the host has no random bytes to seed the guest with");
	return seed;
}

/* A reset has put back an old generation, but the count goes on from the latest. */
static int fork_port_attach(struct device *device, enum attach_reason reason, struct error *error)
{
	struct fork_port_state *port = device->state;
	const uint32_t last = reason == ATTACH_RESET ? device->machine->generation : port->generation;

	(void)error;
	if (reason == ATTACH_BOOT)
		port->timer_started = clock_ns(CLOCK_REALTIME);
	else
		port->generation = device->machine->generation = last % (INT32_MAX - 1) + 1;
	return 0;
}

/* A guest takes a negative generation for an error. */
static void archive_generation(void *state, struct archive *archive)
{
	struct fork_port_state *port = state;

	archive_field(archive, port->generation);
	archive_expect(archive, port->generation < INT32_MAX, "generation");
}

static void archive_timer_start(void *state, struct archive *archive)
{
	struct fork_port_state *port = state;

	archive_field(archive, port->timer_started);
	archive_expect(archive, port->timer_started >= 0, "date");
}

static const struct field fork_port_state_fields[] = {
	SAVED_BY(fork_port_state, generation, 1, archive_generation),
	SAVED(fork_port_state, timer_resets, 1),
	SAVED_BY(fork_port_state, timer_started, 1, archive_timer_start),
	NOT_SAVED(),
};

const struct device_type fork_port_type = {
	.state_size = sizeof(struct fork_port_state),
	.fields = fork_port_state_fields,
	.attach = fork_port_attach,
	.windows = { { 1, classic_read, classic_write }, { 1, request_read, NULL }, { 1, seed_read, NULL } },
};
