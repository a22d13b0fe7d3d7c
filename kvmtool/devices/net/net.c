#include "devices/net/net.h"

#include <arpa/inet.h>

#include "base/installed.h"
#include "base/util.h"
#include "devices/net/card.h"
#include "devices/net/tap.h"
#include "devices/net/user.h"

struct cards {
	struct card_spec specs[NETWORK_MAX_CARDS];
	unsigned int count;
	const struct card_spec *user;
};

struct address_text {
	char text[INET_ADDRSTRLEN];
};

static int read_card(struct cards *cards, const char *text, struct error *error)
{
	struct card_spec spec;

	if (card_spec_parse(&spec, text, cards->count, error) < 0)
		return -1;
	if (spec.mode == CARD_NONE)
		return 0;
	if (cards->count == NETWORK_MAX_CARDS)
		return fail(error, "a VM can have %d network cards; leave some out", NETWORK_MAX_CARDS);
	if (spec.mode == CARD_USER && cards->user)
		return fail(error,
		            "a VM can have one card with mode=user; put all its keys in one --network");
	for (unsigned int i = 0; i < cards->count; i++)
		if (spec.fd >= 0 && cards->specs[i].fd == spec.fd)
			return fail(error, "--network: two cards have fd=%d; give each its own tap", spec.fd);
	if (spec.mode == CARD_USER)
		cards->user = &cards->specs[cards->count];
	cards->specs[cards->count++] = spec;
	return 0;
}

/* The kernel sets up one card. On a tap that the user has wired, only the user knows what address fits. */
static const struct card_spec *choose_card(const struct cards *cards)
{
	const struct card_spec *chosen = cards->user;

	for (unsigned int i = 0; !chosen && i < cards->count; i++)
		if (cards->specs[i].guest_ip_given || card_spec_addresses_tap(&cards->specs[i]))
			chosen = &cards->specs[i];
	return chosen;
}

static struct address_text dotted(uint32_t address)
{
	struct address_text result;

	inet_ntop(AF_INET, &(struct in_addr){ htonl(address) }, result.text, sizeof(result.text));
	return result;
}

/* A fixed address spares the boot a DHCP exchange. A lone card goes unnamed, since udev may rename it. */
static void tell_kernel(struct virtio_bus *bus, const struct cards *cards, const struct card_spec *spec)
{
	const bool has_dns = spec->mode == CARD_USER;
	char name[16] = "";

	if (cards->count > 1)
		snprintf(name, sizeof(name), "eth%d", (int)(spec - cards->specs));
	virtio_add_params(bus, "ip=%s::%s:%s::%s:off%s%s", dotted(spec->guest_ip).text,
	                  dotted(spec->host_ip).text, dotted(range_mask(SUBNET_BITS)).text, name,
	                  has_dns ? ":" : "", has_dns ? dotted(spec->policy.name_server).text : "");
}

int network_read_next(const struct virtio_bus *bus, const char *text, struct card_spec *spec,
                      struct error *error)
{
	const struct virtio *device;
	struct cards cards = { 0 };

	for (; (device = virtio_find(bus, &card_type, cards.count)); cards.count++) {
		cards.specs[cards.count] = ((const struct card *)device)->spec;
		if (cards.specs[cards.count].mode == CARD_USER)
			cards.user = &cards.specs[cards.count];
	}
	if (read_card(&cards, text, error) < 0)
		return -1;
	*spec = cards.specs[cards.count - 1];
	return 0;
}

int network_add(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	return (spec->mode == CARD_USER ? user_card_create : tap_card_create)(bus, spec, error);
}

struct card *network_find(const struct virtio_bus *bus, enum card_mode mode)
{
	struct card *card;

	for (size_t i = 0; (card = (struct card *)virtio_find(bus, &card_type, i)); i++)
		if (card->spec.mode == mode)
			break;
	return card;
}

int networks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool configure,
                    struct error *error)
{
	const struct card_spec *configured;
	struct cards cards = { 0 };
	char path[PATH_MAX];

	for (size_t i = 0; i < MAX(count, 1); i++)
		if (read_card(&cards, count ? specs[i] : "mode=user", error) < 0)
			return -1;
	/* The card that nobody asked for may never be used, so it complains only when it is. */
	if (count && cards.user && installed_path(NAT_PROGRAM, path, error) < 0)
		return -1;
	configured = configure ? choose_card(&cards) : NULL;
	for (const struct card_spec *spec = cards.specs; spec < cards.specs + cards.count; spec++) {
		if (spec->mode == CARD_TAP && spec->guest_ip_given && spec != configured)
			return fail(
				error,
				"--network: a tap's guest_ip is set by the kernel, which sets up one card, and "
				"none with --no-dhcp; set this address inside the guest");
		if (network_add(bus, spec, error) < 0)
			return -1;
	}
	if (configured)
		tell_kernel(bus, &cards, configured);
	return 0;
}
