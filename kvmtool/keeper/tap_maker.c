#include "keeper/tap_maker.h"

#include <errno.h>
#include <linux/virtio_ids.h>
#include <poll.h>
#include <signal.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/tap_device.h"
#include "base/util.h"
#include "family/keeper_socket.h"
#include "keeper/tap_script.h"
#include "protocol/card_spec.h"

struct order {
	uint32_t device;
	bool for_first_vm;
	uint8_t host_mac[ETH_ALEN];
};

/* Returns NULL for any other device. */
static const struct card_needs *tap_card_at(const struct host_needs *devices, size_t place)
{
	const struct card_needs *card = &devices->cards[place];

	return card->spec && card->spec->mode == CARD_TAP ? card : NULL;
}

static int open_tap(const struct card_needs *card, const struct order *order, struct error *error)
{
	const struct card_spec *spec = card->spec;

	if (order->for_first_vm && spec->fd >= 0)
		return spec->fd;
	return tap_device_make(card->bare_frames,
	                       order->for_first_vm && card_spec_addresses_tap(spec) ? spec->host_ip : 0,
	                       range_mask(SUBNET_BITS), order->host_mac, error);
}

/* With a downscript it keeps the tap until the VM has ended, however that comes about. */
static noreturn void make_tap(const struct card_needs *card, const struct order *order, int asker)
{
	const struct card_spec *spec = card->spec;
	struct keeper_answer answer = { 0 };
	struct ifreq found = { 0 };
	int tap;

	signal(SIGCHLD, SIG_DFL);
	prctl(PR_SET_NAME, "lkvm-tap");
	fd_close_others((int[]){ asker, order->for_first_vm ? spec->fd : -1 }, 2);
	tap = open_tap(card, order, &answer.error);
	if (tap >= 0 && tap_device_examine(tap, &found) < 0) {
		error_set_errno(&answer.error, "cannot set up the tap");
		fd_close(&tap);
	}
	if (tap >= 0 && spec->script && tap_script_run(spec->script, found.ifr_name, &answer.error) < 0)
		fd_close(&tap);
	keeper_reply(asker, &answer, tap);
	if (tap >= 0 && spec->downscript) {
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){ asker, POLLRDHUP, 0 }, 1, -1));
		tap_script_run(spec->downscript, found.ifr_name, &answer.error);
	}
	fd_close(&tap);
	_exit(0);
}

static void take_order(const struct card_needs *card, const struct order *order, int asker)
{
	struct keeper_answer answer = { 0 };
	const pid_t child = fork();

	if (child == 0)
		make_tap(card, order, asker);
	if (child < 0) {
		error_set_errno(&answer.error, "cannot start a process to make the tap");
		keeper_reply(asker, &answer, -1);
	}
	fd_close(&card->spec->fd);
}

static noreturn void make_taps(const struct host_needs *devices, int orders)
{
	struct fd_list held = { 0 };
	struct fd_parcel parcel;
	struct order order;

	prctl(PR_SET_NAME, "lkvm-taps");
	signal(SIGCHLD, SIG_IGN);
	(void)!chdir("/");
	fd_list_add(&held, orders);
	for (size_t i = 0; i < DEVICES_MAX; i++)
		fd_list_add(&held, tap_card_at(devices, i) ? tap_card_at(devices, i)->spec->fd : -1);
	fd_list_close_others(&held);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
	while (fd_receive(orders, &order, sizeof(order), &parcel, 0) == sizeof(order)) {
		if (parcel.count)
			take_order(tap_card_at(devices, order.device), &order, parcel.fds[0]);
		fd_close(&parcel.fds[0]);
	}
	_exit(0);
}

int tap_maker_start(const struct host_needs *devices, int *maker, struct error *error)
{
	/* The socket holds hundreds of orders and the maker only forks, so the keeper seldom waits at all. */
	const struct timeval patience = { .tv_sec = 5 };
	bool is_needed = false;
	int ends[2];
	pid_t child;

	*maker = -1;
	for (size_t i = 0; i < DEVICES_MAX; i++)
		is_needed |= tap_card_at(devices, i) != NULL;
	if (!is_needed)
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 || (child = fork()) < 0)
		return fail_errno(error, "cannot start the process that makes taps");
	if (child == 0)
		make_taps(devices, ends[1]);
	close(ends[1]);
	*maker = ends[0];
	setsockopt(*maker, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	for (size_t i = 0; i < DEVICES_MAX; i++)
		if (tap_card_at(devices, i))
			fd_close(&tap_card_at(devices, i)->spec->fd);
	return 0;
}

int tap_maker_order(int maker, uint32_t device, bool for_first_vm, const uint8_t host_mac[ETH_ALEN],
                    int asker, struct error *error)
{
	struct order order = { device, for_first_vm, { 0 } };

	memcpy(order.host_mac, host_mac, ETH_ALEN);
	if (fd_send(maker, &order, sizeof(order), &asker, 1) == 0)
		return 0;
	if (errno == EPIPE || errno == ECONNRESET || errno == EAGAIN)
		return fail(error,
		            "the family's lkvm-taps has been killed or stopped; start a new VM to fork from");
	return fail_errno(error, "cannot order a tap");
}
