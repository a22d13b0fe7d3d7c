#include "monitor/clone/restrictions.h"

#include <sys/mman.h>

#include "base/io.h"
#include "base/util.h"
#include "devices/net/net.h"
#include "devices/net/user.h"
#include "monitor/monitor.h"
#include "protocol/narrowing.h"

#define MEMORY_MIN (2 * MIB)
#define MEMORY_MAX (1000 * GIB)

static int check_has_cgroups(const struct monitor *monitor, const char *flag, struct error *error)
{
	if (monitor->member.has_cgroups)
		return 0;
	return fail(error, "--%s needs cgroups, and the family of '%s' has none; start it with --cgroup",
	            flag, monitor->member.name);
}

int restrictions_limit_memory(const struct monitor *monitor, struct fork_order *order, int64_t bytes,
                              struct error *error)
{
	const uint64_t most = monitor->member.limits.memory;

	if (bytes < (int64_t)MEMORY_MIN || bytes > (int64_t)MEMORY_MAX)
		return fail(error, "the memory must be a number of bytes from 2 MiB to 1000 GiB");
	if (monitor->vm.ram.hugetlbfs)
		return fail(error, "--clone-memory cannot count the pages of --hugetlbfs; leave it out");
	if (most && (uint64_t)bytes > most)
		return fail(
			error,
			"a fork never widens a limit, and clones of '%s' may have %g MiB; ask for no more",
			monitor->member.name, (double)most / MIB);
	order->limits.memory = bytes;
	return check_has_cgroups(monitor, "clone-memory", error);
}

int restrictions_limit_cpu(const struct monitor *monitor, struct fork_order *order, double cores,
                           struct error *error)
{
	const uint64_t most = monitor->member.limits.cpu_us;

	if (cores < CLONE_CORES_MIN || cores > CLONE_CORES_MAX)
		return fail(error, "the cpu must be a number of cores from %g to %g", CLONE_CORES_MIN,
		            CLONE_CORES_MAX);
	order->limits.cpu_us = (uint64_t)(cores * CPU_PERIOD_US);
	if (most && order->limits.cpu_us > most)
		return fail(
			error,
			"a fork never widens a limit, and clones of '%s' may have %g cores; ask for no more",
			monitor->member.name, (double)most / CPU_PERIOD_US);
	return check_has_cgroups(monitor, "clone-cpu", error);
}

/* A VM with no card is as narrow as can be, so the rules are only checked, against a card that reaches
 * nothing. */
static int check_without_card(const char *rules, struct error *error)
{
	struct closed_set unused;
	struct card_spec spec;

	if (card_spec_parse(&spec, "deny=0.0.0.0/0", 0, error) < 0)
		return -1;
	return narrowing_add(&spec, &(struct closed_set){ 0 }, rules, &unused, error);
}

/* The set travels in a file, since in the order itself it would be copied by every fork. */
int restrictions_narrow_network(const struct monitor *monitor, struct fork_order *order, const char *rules,
                                struct error *error)
{
	const struct card *card = network_find(&monitor->machine.virtio, CARD_USER);
	struct closed_set closed;

	if (network_find(&monitor->machine.virtio, CARD_TAP))
		return fail(error,
		            "'%s' has a tap, which no --network rule can narrow; use the host's firewall",
		            monitor->member.name);
	if (!card)
		return check_without_card(rules, error);
	if (user_card_plan_narrowing(card, rules, &closed, error) < 0)
		return -1;
	order->closed_set = memfd_create("lkvm-closed-set", MFD_CLOEXEC);
	order->narrows_network = order->closed_set >= 0;
	if (!order->narrows_network || io_write(order->closed_set, &closed, sizeof(closed), 0) < 0)
		return fail_errno(error, "cannot pass the network's rules to the clone");
	return 0;
}

/* It is kept out of line, so that other forks do not touch the stack that it needs. */
static __attribute__((noinline)) int adopt_closed_set(struct monitor *monitor, int file, struct error *error)
{
	struct closed_set closed;

	if (io_read(file, &closed, sizeof(closed), 0) < 0)
		return fail_errno(error, "cannot read the clone's network rules");
	return user_card_narrow(network_find(&monitor->machine.virtio, CARD_USER), &closed, error);
}

int restrictions_adopt(struct monitor *monitor, struct fork_order *order, struct error *error)
{
	const int result = order->narrows_network ? adopt_closed_set(monitor, order->closed_set, error) : 0;

	monitor->member.limits = clone_limits_tighter(monitor->member.limits, order->limits);
	restrictions_release(order);
	return result;
}

void restrictions_release(struct fork_order *order)
{
	if (order->narrows_network)
		fd_close(&order->closed_set);
	order->narrows_network = false;
}
