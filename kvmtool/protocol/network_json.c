#include "protocol/network_json.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

#include "base/util.h"

static_assert(sizeof(struct network_status) < 480, "it would not fit in a record's header");

static struct network_status checked(const struct network_status *untrusted)
{
	struct network_status status = *untrusted;

	status.forward_count = MIN(status.forward_count, NETWORK_MAX_FORWARDS);
	status.tap_count = MIN(status.tap_count, NETWORK_MAX_CARDS);
	for (struct tap_status *tap = status.taps; tap < status.taps + status.tap_count; tap++) {
		terminate_text(tap->name);
		for (char *letter = tap->name; *letter; letter++)
			if (!isgraph((unsigned char)*letter))
				*letter = '?';
	}
	return status;
}

static void append(json_t *object, const char *key, json_t *item)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_array());
	json_array_append_new(json_object_get(object, key), item);
}

void network_status_describe(const struct network_status *untrusted, json_t *object)
{
	const struct network_status status = checked(untrusted);

	for (size_t i = 0; i < status.forward_count; i++)
		append(object, "forwards",
		       json_pack("{sisi}", "host_port", status.forwards[i].host_port, "guest_port",
		                 status.forwards[i].guest_port));
	for (size_t i = 0; i < status.tap_count; i++) {
		const uint8_t *mac = status.taps[i].mac;

		append(object, "taps",
		       json_pack("{ssso}", "name", status.taps[i].name, "mac",
		                 json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
		                              mac[4], mac[5])));
	}
}

struct network_summary network_status_summary(const struct network_status *untrusted)
{
	const struct network_status status = checked(untrusted);
	struct network_summary summary = { "" };
	size_t used = 0;

	static_assert(NETWORK_MAX_FORWARDS * (sizeof(" 65535->65535") - 1) +
	                              NETWORK_MAX_CARDS * sizeof(status.taps->name) <
	                      sizeof(summary.text),
	              "the longest summary must fit");
	for (size_t i = 0; i < status.forward_count; i++)
		used += sprintf(summary.text + used, " %u->%u", status.forwards[i].host_port,
		                status.forwards[i].guest_port);
	for (size_t i = 0; i < status.tap_count; i++)
		used += sprintf(summary.text + used, " %s", status.taps[i].name);
	return summary;
}
