#include "stage.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/disk/disk.h"
#include "devices/net/net.h"
#include "devices/share/share.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/hvc.h"
#include "devices/virtio/rng.h"
#include "devices/vsock/vsock.h"
#include "driver.h"
#include "keeper/disks.h"
#include "kvm.h"
#include "monitor/monitor.h"
#include "peers.h"
#include "wrap.h"

enum { STEPS_MAX = 400, LAST_TURNS = 3, GUEST_CID = 3 };

static struct progress {
	struct script script;
	struct feed repeated;
	int steps_left, repeats_left, turns_left;
	bool needs_drivers, has_started;
} now;

/* The process is libFuzzer's, and keeps its folder, its streams and its group. */
WRAP(int, chdir, const char *path)
{
	return fuzz_is_running() ? 0 : real_chdir(path);
}

STAND_IN(void, fd_silence, int fd)
{
	(void)fd;
}

WRAP(int, setpgid, pid_t pid, pid_t group)
{
	(void)pid, (void)group;
	return 0;
}

/* No other process could end a wait. */
WRAP(int, poll, struct pollfd *fds, nfds_t count, int timeout_ms)
{
	(void)timeout_ms;
	return real_poll(fds, count, 0);
}

/* Returns false if it is the event loop's turn. */
static bool take_step(struct monitor *monitor, struct feed *input)
{
	static void (*const by_host[STEPS])(struct feed *) = {
		[DO_CALL] = peer_call,       [DO_SEND] = peer_send,   [DO_MESSAGE] = peer_send_message,
		[DO_HANG_UP] = peer_hang_up, [DO_ORDER] = peer_order,
	};
	static void (*const by_guest[STEPS])(struct monitor *, struct feed *) = {
		[DO_OFFER] = driver_offer,     [DO_ACCESS] = driver_access, [DO_REQUEST] = driver_request,
		[DO_RESTART] = driver_restart, [DO_POKE] = driver_poke,
	};
	enum step step = input8(input) % now.script.kinds;

	if (step == DO_REPEAT) {
		now.repeats_left = input8(input) + 1;
		now.repeated = *input;
	}
	if (by_host[step])
		by_host[step](input);
	if (by_guest[step] && !monitor->process.threads.holds)
		by_guest[step](monitor, input);
	return step != DO_TURN && step != DO_ORDER && step != DO_MESSAGE && step != DO_REQUEST;
}

STAND_IN(void, loop_turn, struct loop *loop, int timeout_ms)
{
	struct monitor *monitor = container_of(loop, struct monitor, process.loop);
	struct feed *steps = &now.script.steps;

	(void)timeout_ms;
	if (now.needs_drivers)
		driver_start_all(monitor);
	now.needs_drivers = false;
	now.has_started = true;
	do {
		if (now.repeats_left && now.repeats_left--)
			*steps = now.repeated;
		if (now.steps_left-- <= 0)
			steps->size = 0;
	} while (steps->size && take_step(monitor, steps));
	if (!steps->size && --now.turns_left == 0) {
		if (now.script.last && !monitor->process.ending.at)
			now.script.last(monitor);
		peers_close();
		monitor_end_by_signal(monitor, 0);
	}
	real_loop_turn(loop, 0);
}

void stage_prepare(struct boot_config *config)
{
	*config = (struct boot_config){
		.name = "vm",
		.cpus = 2,
		.ram.size = 2 * MIB,
		.virtio.open_hidden_folder = home_open,
		.image = { .kernel = fuzz_file((struct feed){ (const void *)"\xf4", 1 }),
		           .initrd = -1,
		           .tree_dump = -1,
		           .kernel_path = "kernel" },
		.kvm = kvm_open(),
		.ptys = { -1, -1, -1, -1 },
		.pty_slaves = { -1, -1, -1, -1 },
		.launcher = peer_pair(PEER_OWNER, SOCK_SEQPACKET),
		.console = peer_pair(PEER_CONSOLE, SOCK_STREAM),
	};
	kvm_set_registers(&(struct kvm_regs){ 0 });
	now.has_started = false;
}

static int add_disks(struct virtio_bus *bus, uint16_t wanted, struct error *error)
{
	const char *const specs[] = { wanted & IN_PLACE ? "written" : "disk,cow", "disk,ro" };
	size_t count = !!(wanted & COW) + !!(wanted & READ_ONLY);
	struct host_needs needs;

	if (!count)
		return 0;
	fuzz_write_file("disk", "text", 4);
	require(truncate("disk", MIB) == 0);
	if (wanted & IN_PLACE) {
		fuzz_write_file("written", "text", 4);
		require(truncate("written", MIB) == 0);
	}
	if (disks_create(bus, specs + !(wanted & COW), count, false, error) < 0)
		return -1;
	needs = virtio_list_needs(bus);
	return disks_begin(&needs, error);
}

static int add_cards(struct virtio_bus *bus, uint16_t wanted, struct error *error)
{
	const char *const specs[] = { wanted & FORWARDS ? "forward=80" : "deny=10.0.0.0/8", "mode=tap" };
	size_t count = !!(wanted & NAT) + !!(wanted & TAP);

	return count ? networks_create(bus, specs + !(wanted & NAT), count, true, error) : 0;
}

void stage_add_devices(struct virtio_bus *bus, uint16_t wanted)
{
	struct error error;

	require(add_disks(bus, wanted, &error) == 0);
	require(!(wanted & SHARE) || (mkdir("share", 0755) == 0 && share_create(bus, "share", &error) == 0));
	require(add_cards(bus, wanted, &error) == 0);
	require(!(wanted & VSOCK) || vsock_create(bus, GUEST_CID, &error) == 0);
	require(!(wanted & BALLOON) || balloon_create(bus, &error) == 0);
	require(!(wanted & HVC) || hvc_create(bus, &error) == 0);
	require(!(wanted & RNG) || rng_create(bus, &error) == 0);
}

void stage_run(const struct boot_config *config, struct script script)
{
	now = (struct progress){ script, script.steps, STEPS_MAX, 0, LAST_TURNS, !config->restoring, false };
	virtio_inherit_all(&config->virtio, &(struct fd_list){ 0 });
	boot(config, -1);
}

bool stage_has_started(void)
{
	return now.has_started;
}
