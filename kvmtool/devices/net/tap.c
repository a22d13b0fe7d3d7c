#include "devices/net/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/tap_device.h"
#include "base/util.h"
#include "devices/machine.h"

#define OFFLOADS                                                                                             \
	(FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_HOST_TSO4) | FEATURE(VIRTIO_NET_F_HOST_TSO6) |    \
	 FEATURE(VIRTIO_NET_F_GUEST_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_TSO4) |                               \
	 FEATURE(VIRTIO_NET_F_GUEST_TSO6))

struct tap_card {
	struct card card;
	char name[IFNAMSIZ];
	unsigned int offloads; /* as the tap was last told */
	bool masked;
	struct mac_mask mask;
	int lifeline; /* to the process that is to run the downscript, or -1 */
};

/* Learns the tap's name and kind, and sets it up for a driver that takes no offloads. */
static int adopt(struct tap_card *tap, int fd)
{
	const int header_size = sizeof(struct virtio_net_hdr_v1);
	struct ifreq request;

	if (tap_device_examine(fd, &request) < 0)
		return -1;
	copy_text(tap->name, request.ifr_name);
	tap->card.bare_frames = !(request.ifr_flags & IFF_VNET_HDR);
	tap->offloads = 0;
	if (ioctl(fd, TUNSETVNETHDRSZ, &header_size) < 0 || ioctl(fd, TUNSETOFFLOAD, 0) < 0)
		return -1;
	return fcntl(fd, F_SETFL, O_NONBLOCK);
}

/* The socket on which the tap came stays open for as long as a downscript waits on it. */
static int fetch_tap(struct machine *machine, struct tap_card *tap, struct error *error)
{
	int fd = machine->host->open_tap(machine, tap->card.virtio.place, tap->card.host_mac, &tap->lifeline,
	                                 error);

	if (fd < 0 || !tap->card.spec.downscript)
		fd_close(&tap->lifeline);
	return fd;
}

static int tap_attach(struct machine *machine, struct card *card, enum attach_reason reason,
                      struct error *error)
{
	struct tap_status *status = &machine->network.taps[machine->network.tap_count++];
	struct tap_card *tap = (struct tap_card *)card;
	int fd = fetch_tap(machine, tap, error);

	if (fd < 0)
		return -1;
	tap->masked = reason != ATTACH_BOOT;
	card_connect(machine, card, fd);
	if (adopt(tap, fd) < 0 || (tap->masked && getrandom(tap->mask.bytes + 1, ETH_ALEN - 1, 0) < 0))
		return fail_errno(error, "cannot set up the tap");
	copy_text(status->name, tap->name);
	memcpy(status->mac, card->spec.mac, ETH_ALEN);
	mac_mask_apply(&tap->mask, status->mac);
	return 0;
}

/* A guest that is routed has learnt the host's MAC, and the host would ignore it on a tap with another. */
static void tap_inherit(struct card *card, struct fd_list *keep)
{
	struct ifreq host_end = { 0 };

	if (card->link.fd >= 0 && ioctl(card->link.fd, SIOCGIFHWADDR, &host_end) == 0)
		memcpy(card->host_mac, host_end.ifr_hwaddr.sa_data, ETH_ALEN);
	((struct tap_card *)card)->lifeline = -1;
	fd_list_add(keep, card->spec.fd);
}

/* Has the downscript run now, and waits for it. */
static void tap_finish(struct card *card)
{
	struct pollfd done = { ((struct tap_card *)card)->lifeline, POLLIN, 0 };

	if (done.fd >= 0 && shutdown(done.fd, SHUT_WR) == 0)
		TEMP_FAILURE_RETRY(poll(&done, 1, 2 * TAP_SCRIPT_SECONDS * 1000));
}

static unsigned int wanted_offloads(const struct virtio *device)
{
	if (!virtio_has_feature(device, VIRTIO_NET_F_GUEST_CSUM))
		return 0;
	return TUN_F_CSUM | (virtio_has_feature(device, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
	       (virtio_has_feature(device, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);
}

static bool tap_sending(struct machine *machine, struct card *card, const struct packet *packet)
{
	struct tap_card *tap = (struct tap_card *)card;

	(void)machine;
	if (tap->offloads != wanted_offloads(&card->virtio)) {
		tap->offloads = wanted_offloads(&card->virtio);
		ioctl(card->link.fd, TUNSETOFFLOAD, tap->offloads);
	}
	if (tap->masked)
		mac_mask_sent(&tap->mask, packet);
	return true;
}

static void tap_received(struct card *card, const struct packet *packet)
{
	const struct tap_card *tap = (struct tap_card *)card;

	if (tap->masked)
		mac_mask_received(&tap->mask, packet);
}

static bool tap_send_owed(struct card *card)
{
	(void)card;
	return true;
}

static void tap_lost(struct machine *machine, struct card *card)
{
	machine_notice(machine, "The network is down: %s was deleted", ((struct tap_card *)card)->name);
}

static const struct link_type tap_link = {
	.inherit = tap_inherit,
	.attach = tap_attach,
	.finish = tap_finish,
	.sending = tap_sending,
	.received = tap_received,
	.send_owed = tap_send_owed,
	.lost = tap_lost,
	.rewind = card_hang_up,
};

int tap_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	struct tap_card *tap = card_create(bus, spec, &tap_link, sizeof(*tap), error);

	if (!tap)
		return -1;
	/* The tap maker finds it in the card's spec. */
	if (spec->tapif && (tap->card.spec.fd = tap_device_open(spec->tapif, error)) < 0)
		return -1;
	if (tap->card.spec.fd >= 0 && adopt(tap, tap->card.spec.fd) < 0)
		return fail(
			error,
			"--network: descriptor %d is not an open tap; open one with IFF_TAP and IFF_NO_PI",
			tap->card.spec.fd);
	if (!tap->card.bare_frames)
		tap->card.virtio.features |= OFFLOADS;
	return 0;
}
