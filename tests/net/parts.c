/* The network's pure parts, behind calls that ctypes can make. No packet goes anywhere. */
#include <string.h>

#include "../../nat/policy.h"
#include "devices/net/flows.h"
#include "devices/net/mac_mask.h"
#include "protocol/card_spec.h"
#include "protocol/narrowing.h"
#include "protocol/network_json.h"

static struct packet parse(struct frame *frame, const uint8_t *bytes, size_t size)
{
	*frame = (struct frame){ .size = size };
	memcpy(frame->bytes, bytes, size);
	return packet_parse(frame);
}

static bool is_own(void *own, uint32_t address)
{
	return address == *(const uint32_t *)own;
}

int narrow(const char *spec_text, struct closed_set *closed, const char *rules, struct error *error)
{
	const struct closed_set before = *closed;
	struct card_spec spec;

	return card_spec_parse(&spec, spec_text, 0, error) < 0
	               ? -1
	               : narrowing_add(&spec, &before, rules, closed, error);
}

/* The rules that a saved VM would have, each as its first address, its bits, and 1 if it allows. */
int flatten(const char *spec_text, const struct closed_set *closed, uint32_t rules[][3])
{
	struct card_spec spec;

	if (card_spec_parse(&spec, spec_text, 0, &(struct error){ 0 }) < 0 ||
	    !narrowing_to_rules(&spec.policy, closed))
		return -1;
	for (uint32_t i = 0; i < spec.policy.rule_count; i++) {
		rules[i][0] = spec.policy.rules[i].range.first;
		rules[i][1] = spec.policy.rules[i].range.bits;
		rules[i][2] = spec.policy.rules[i].allow;
	}
	return (int)spec.policy.rule_count;
}

int judge(const char *spec_text, const struct closed_set *closed, uint32_t own_address, const uint8_t *bytes,
          size_t size)
{
	struct card_spec spec;
	struct error error;
	struct frame frame;
	struct packet packet = parse(&frame, bytes, size);

	if (card_spec_parse(&spec, spec_text, 0, &error) < 0)
		return -1;
	return policy_judge(&spec.policy, closed, &(struct host_check){ is_own, &own_address }, &packet);
}

bool note(struct flows *flows, bool sent, const uint8_t *bytes, size_t size)
{
	struct frame frame;
	struct packet packet = parse(&frame, bytes, size);

	return (sent ? flows_note_sent : flows_note_received)(flows, &packet);
}

size_t next_reset(struct flows *flows, uint8_t *bytes)
{
	struct frame frame;

	if (!flows_owe_reset(flows))
		return 0;
	flows_make_reset(flows, &frame);
	memcpy(bytes, frame.bytes, frame.size);
	return frame.size;
}

void change_macs(const struct mac_mask *mask, bool sent, uint8_t *bytes, size_t size)
{
	struct frame frame;
	struct packet packet = parse(&frame, bytes, size);

	(sent ? mac_mask_sent : mac_mask_received)(mask, &packet);
	memcpy(bytes, frame.bytes, size);
}

void show(const struct network_status *status, char *json, size_t room, struct network_summary *summary)
{
	json_t *object = json_object();

	network_status_describe(status, object);
	json_dumpb(object, json, room, 0);
	json_decref(object);
	*summary = network_status_summary(status);
}
