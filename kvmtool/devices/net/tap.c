#include "devices/net/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/net/tap_script.h"
#include "vm/vm.h"

#define TUN_DEVICE "/dev/net/tun"
#define OFFLOADS                                                                                             \
	(FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_HOST_TSO4) | FEATURE(VIRTIO_NET_F_HOST_TSO6) |    \
	 FEATURE(VIRTIO_NET_F_GUEST_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_TSO4) |                               \
	 FEATURE(VIRTIO_NET_F_GUEST_TSO6))

struct tap_card {
	struct card card;
	int given; /* the tap that tapif or fd named, until the first VM takes it; or -1 */
	char name[IFNAMSIZ];
	unsigned int offloads; /* as the tap was last told */
	bool masked;
	struct mac_mask mask;
	struct ifreq host_end; /* with the MAC of the source's tap, if its family is not 0 */
	struct downscript downscript;
};

static int open_tap(const char *device, const char *name, bool bare_frames)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | (bare_frames ? 0 : IFF_VNET_HDR) };
	int fd = open(device, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), cause;

	copy_text(request.ifr_name, name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) == 0)
		return fd;
	cause = errno;
	close(fd);
	errno = cause;
	return -1;
}

static int make_tap(bool bare_frames, struct error *error)
{
	int fd = open_tap(TUN_DEVICE, "tap%d", bare_frames);

	if (fd >= 0)
		return fd;
	if (errno == EPERM || errno == EACCES || errno == ENOENT || errno == ENODEV)
		return fail(error,
		            "cannot make a tap: %s; that takes " TUN_DEVICE
		            " and CAP_NET_ADMIN, and mode=user neither",
		            strerror(errno));
	return fail_errno(error, "cannot make a tap");
}

static int open_named_tap(const char *tapif, struct error *error)
{
	const bool is_path = strchr(tapif, '/');
	int fd;

	if (!is_path && !if_nametoindex(tapif))
		return fail(error,
		            "--network: there is no tap '%.100s'; make it with ip tuntap, or leave tapif out",
		            tapif);
	fd = open_tap(is_path ? tapif : TUN_DEVICE, is_path ? "" : tapif, false);
	if (fd < 0)
		return fail(
			error,
			"--network: cannot open the tap '%.100s': %s; name one that is yours and not in use",
			tapif, strerror(errno));
	return fd;
}

/* Learns the tap's name and kind, and sets it up for a driver that takes no offloads. */
static int adopt(struct tap_card *tap, int fd)
{
	const int header_size = sizeof(struct virtio_net_hdr_v1);
	struct ifreq request = { 0 };

	if (ioctl(fd, TUNGETIFF, &request) < 0 || !(request.ifr_flags & IFF_TAP))
		return -1;
	copy_text(tap->name, request.ifr_name);
	tap->card.bare_frames = !(request.ifr_flags & IFF_VNET_HDR);
	tap->offloads = 0;
	if (ioctl(fd, TUNSETVNETHDRSZ, &header_size) < 0 || ioctl(fd, TUNSETOFFLOAD, 0) < 0)
		return -1;
	return fcntl(fd, F_SETFL, O_NONBLOCK);
}

static int set_address(int handle, struct ifreq request, unsigned long which, uint32_t address)
{
	struct sockaddr_in value = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(address) };

	memcpy(&request.ifr_addr, &value, sizeof(value));
	return ioctl(handle, which, &request);
}

/* `address` is 0 for none. */
static int bring_up(const struct tap_card *tap, uint32_t address, struct error *error)
{
	struct ifreq request = { .ifr_flags = IFF_UP | IFF_BROADCAST | IFF_MULTICAST };
	int handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), result = 0;

	copy_text(request.ifr_name, tap->name);
	if (handle < 0 ||
	    (address && (set_address(handle, request, SIOCSIFADDR, address) < 0 ||
	                 set_address(handle, request, SIOCSIFNETMASK, range_mask(SUBNET_BITS)) < 0)) ||
	    ioctl(handle, SIOCSIFFLAGS, &request) < 0)
		result = fail_errno(error, "cannot bring %s up", tap->name);
	fd_close(&handle);
	return result;
}

static int tap_attach(struct vm *vm, struct card *card, enum attach_reason reason, struct error *error)
{
	struct tap_status *status = &vm->network.taps[vm->network.tap_count++];
	struct tap_card *tap = (struct tap_card *)card;
	const struct card_spec *spec = &card->spec;
	const bool is_new = tap->given < 0, is_first = reason == ATTACH_BOOT;
	int fd = is_new ? make_tap(card->bare_frames, error) : tap->given;

	if (fd < 0)
		return -1;
	tap->given = -1;
	tap->masked = !is_first;
	card_connect(vm, card, fd);
	if (adopt(tap, fd) < 0 || (tap->masked && getrandom(tap->mask.bytes + 1, ETH_ALEN - 1, 0) < 0) ||
	    (tap->host_end.ifr_hwaddr.sa_family && ioctl(fd, SIOCSIFHWADDR, &tap->host_end) < 0))
		return fail_errno(error, "cannot set up the tap");
	if ((is_new &&
	     bring_up(tap, is_first && card_spec_addresses_tap(spec) ? spec->host_ip : 0, error) < 0) ||
	    (spec->script && tap_script_run(spec->script, tap->name, error) < 0) ||
	    (spec->downscript &&
	     downscript_arm(&tap->downscript, spec->downscript, tap->name, fd, error) < 0))
		return -1;
	copy_text(status->name, tap->name);
	memcpy(status->mac, spec->mac, ETH_ALEN);
	mac_mask_apply(&tap->mask, status->mac);
	return 0;
}

/* A guest that is routed has learnt the host's MAC, and the host would ignore it on a tap with another. */
static void tap_inherit(struct card *card, struct fd_list *keep)
{
	struct tap_card *tap = (struct tap_card *)card;

	if (card->link.fd >= 0)
		ioctl(card->link.fd, SIOCGIFHWADDR, &tap->host_end);
	fd_list_add(keep, tap->given);
}

static void tap_finish(struct card *card)
{
	if (card->spec.downscript)
		downscript_run(&((struct tap_card *)card)->downscript);
}

static unsigned int wanted_offloads(const struct virtio *device)
{
	if (!virtio_has_feature(device, VIRTIO_NET_F_GUEST_CSUM))
		return 0;
	return TUN_F_CSUM | (virtio_has_feature(device, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
	       (virtio_has_feature(device, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);
}

static bool tap_sending(struct vm *vm, struct card *card, const struct packet *packet)
{
	struct tap_card *tap = (struct tap_card *)card;

	(void)vm;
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

static void tap_lost(struct vm *vm, struct card *card)
{
	console_notice(vm, "The network is down: %s was deleted", ((struct tap_card *)card)->name);
}

static const struct link_type tap_link = {
	.inherit = tap_inherit,
	.attach = tap_attach,
	.finish = tap_finish,
	.sending = tap_sending,
	.received = tap_received,
	.lost = tap_lost,
};

int tap_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	struct tap_card *tap = card_create(bus, spec, &tap_link, sizeof(*tap), error);

	if (!tap)
		return -1;
	tap->given = spec->tapif ? open_named_tap(spec->tapif, error) : spec->fd;
	if (spec->tapif && tap->given < 0)
		return -1;
	if (tap->given >= 0 && adopt(tap, tap->given) < 0)
		return fail(
			error,
			"--network: descriptor %d is not an open tap; open one with IFF_TAP and IFF_NO_PI",
			tap->given);
	if (!tap->card.bare_frames)
		tap->card.virtio.features |= OFFLOADS;
	return 0;
}
