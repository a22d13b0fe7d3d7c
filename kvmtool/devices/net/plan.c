#include "devices/net/plan.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "devices/net/card.h"
#include "devices/net/net.h"
#include "devices/net/user.h"

/* A closed card is in user mode, and has no forward and no rule but `deny`. */
enum kind { KIND_CLOSED, KIND_OPENED, KIND_TAP };

struct card_plan {
	uint8_t kind;
	struct card_spec spec; /* its text, its addresses, and a closed card's rules */
};

static void archive_plan(struct archive *archive, struct card_plan *plan)
{
	struct card_spec *spec = &plan->spec;
	struct policy *policy = &spec->policy;

	archive_field(archive, plan->kind);
	archive_field(archive, spec->mac);
	archive_field(archive, spec->guest_ip);
	archive_field(archive, spec->host_ip);
	archive_text(archive, spec->text, sizeof(spec->text));
	archive_field(archive, policy->rule_count);
	archive_expect(archive, plan->kind <= KIND_TAP && policy->rule_count <= NAT_MAX_RULES,
	               "network card");
	for (uint32_t i = 0; i < policy->rule_count && !archive->failed; i++) {
		archive_field(archive, policy->rules[i].range.first);
		archive_field(archive, policy->rules[i].range.bits);
	}
}

void card_save_plan(struct virtio *device, struct archive *archive)
{
	const struct card *card = (const struct card *)device;
	struct card_plan plan = { .spec = card->spec };
	struct policy *policy = &plan.spec.policy;
	bool opened = (card->spec.mode == CARD_USER && !user_card_describe(card, &plan.spec)) ||
	              plan.spec.forward_count;

	for (uint32_t i = 0; i < policy->rule_count; i++)
		opened |= policy->rules[i].allow;
	plan.kind = plan.spec.mode == CARD_TAP ? KIND_TAP : opened ? KIND_OPENED : KIND_CLOSED;
	if (plan.kind != KIND_CLOSED)
		policy->rule_count = 0;
	archive_plan(archive, &plan);
}

static bool is_none(const char *text)
{
	struct card_spec spec;

	return card_spec_parse(&spec, text, 0, &(struct error){ 0 }) == 0 && spec.mode == CARD_NONE;
}

/* Returns the flag for the card with this number, counted from 0, or NULL. `mode=none` is for no card. */
static const char *card_grant(const struct grants *grants, size_t number)
{
	const struct texts *given = grants_for(grants, "network");

	for (size_t i = 0; i < given->count; i++)
		if (!is_none(given->items[i]) && number-- == 0)
			return given->items[i];
	return NULL;
}

static bool has_key(const char *text, const char *key)
{
	for (const char *at = text; (at = strstr(at, key)); at++)
		if (at == text || at[-1] == ',')
			return true;
	return false;
}

static void print_address(FILE *to, const char *key, uint32_t address)
{
	char dotted[INET_ADDRSTRLEN];

	fprintf(to, ",%s%s", key,
	        inet_ntop(AF_INET, &(struct in_addr){ htonl(address) }, dotted, sizeof(dotted)));
}

/*
 * Saved values are read back as a flag's are, and so get the same checks. A tap's addresses are left out,
 * since they would set up the host. Returns NULL if there is no memory.
 */
static char *compose(const struct card_plan *plan, const char *grant)
{
	const struct card_spec *saved = &plan->spec;
	const char *base = grant ?: "mode=user";
	const uint8_t *mac = saved->mac;
	char *text = NULL;
	size_t size;
	FILE *to = open_memstream(&text, &size);

	if (!to)
		return NULL;
	fputs(base, to);
	if (!has_key(base, "guest_mac="))
		fprintf(to, ",guest_mac=%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
		        mac[4], mac[5]);
	if (plan->kind != KIND_TAP && !has_key(base, "guest_ip="))
		print_address(to, "guest_ip=", saved->guest_ip);
	if (plan->kind != KIND_TAP && !has_key(base, "host_ip="))
		print_address(to, "host_ip=", saved->host_ip);
	for (uint32_t i = 0; !grant && i < saved->policy.rule_count; i++) {
		print_address(to, "deny=", saved->policy.rules[i].range.first);
		fprintf(to, "/%u", saved->policy.rules[i].range.bits);
	}
	if (fclose(to) == 0)
		return text;
	free(text);
	return NULL;
}

static bool matches(const struct card_spec *spec, const struct card_plan *plan)
{
	const struct card_spec *saved = &plan->spec;

	if (memcmp(spec->mac, saved->mac, ETH_ALEN) != 0)
		return false;
	if (plan->kind == KIND_TAP)
		return spec->mode == CARD_TAP && (!spec->guest_ip_given || spec->guest_ip == saved->guest_ip);
	return spec->mode == CARD_USER && spec->guest_ip == saved->guest_ip &&
	       spec->host_ip == saved->host_ip;
}

static int load(struct virtio_bus *bus, const struct card_plan *plan, const char *grant, struct error *error)
{
	char *text = compose(plan, grant);
	struct card_spec spec;
	int result =
		text ? network_read_next(bus, text, &spec, error) : fail_errno(error, "cannot make a card");

	free(text);
	if (result < 0)
		return -1;
	if (!matches(&spec, plan))
		return fail(error,
		            "a restored card keeps its mode, MAC and addresses; give one like --network %s",
		            plan->spec.text);
	snprintf(spec.text, sizeof(spec.text), "%s", grant ?: plan->spec.text);
	return network_add(bus, &spec, error);
}

static size_t count_cards(const struct virtio_bus *bus)
{
	size_t count = 0;

	while (virtio_find(bus, &card_type, count))
		count++;
	return count;
}

void card_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	struct card_plan plan = { 0 };
	struct error error;
	const char *grant;
	const size_t number = count_cards(bus);

	archive_plan(archive, &plan);
	if (archive->failed)
		return;
	grant = card_grant(grants, number);
	if (!grant && plan.kind != KIND_CLOSED)
		archive_fail(archive, "the saved VM had %s, which only a flag can give it; add --network %s",
		             plan.kind == KIND_TAP ? "a tap" : "a forwarded port or an allow rule",
		             plan.spec.text);
	else if (!grant && number < grants_for(grants, "network")->count)
		archive_fail(
			archive,
			"the saved VM has a network card, and cannot lose it; to cut it off, give --network deny=0.0.0.0/0");
	else if (load(bus, &plan, grant, &error) < 0)
		archive_fail(archive, "%s", error.text);
	else if (grant && has_key(plan.spec.text, "deny=") && !has_key(grant, "deny="))
		diag(DIAG_WARNING, DIAG_WARNING,
		     "the saved VM had deny rules, and --network replaces them with none; repeat them to keep them");
}

void cards_refuse_unused_grants(const struct virtio_bus *bus, const struct grants *grants,
                                struct archive *archive)
{
	const char *unused = card_grant(grants, count_cards(bus));

	if (unused)
		archive_fail(archive, "the saved VM has no card for --network %.200s; leave that out",
		             unused);
}
