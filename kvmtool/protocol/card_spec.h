/* The text of one --network flag. */
#pragma once

#include <net/ethernet.h>

#include "base/error.h"
#include "protocol/nat_abi.h"
#include "protocol/network_status.h"

/* How long a tap's script or downscript may run. */
enum { TAP_SCRIPT_SECONDS = 30 };

enum card_mode { CARD_NONE, CARD_USER, CARD_TAP };

struct card_spec {
	char text[256]; /* as it was given, cut to fit */
	enum card_mode mode;
	uint8_t mac[ETH_ALEN];
	uint32_t guest_ip, host_ip; /* in host byte order */
	bool guest_ip_given;

	/* mode=user. A host port of 0 stands for any that is free. */
	struct policy policy;
	struct forward forwards[NETWORK_MAX_FORWARDS];
	size_t forward_count;

	/* mode=tap. Each is NULL or -1 unless given, and the scripts' paths are absolute. */
	char *script, *downscript, *tapif;
	int fd;
};

/* `number` counts the cards before this one. The strings in `spec` last as long as the process. */
int card_spec_parse(struct card_spec *spec, const char *text, unsigned int number, struct error *error);

/* Whether it falls to us to give the first VM's tap its address. */
bool card_spec_addresses_tap(const struct card_spec *spec);

/* For a user-mode card. `text` has only allow and deny keys, and `none`, which denies all. */
int card_spec_replace_rules(struct card_spec *spec, const char *text, struct error *error);

/* Makes a user-mode card's text from its rules and forwards. If the rules do not fit, it denies all. */
void card_spec_rewrite_text(struct card_spec *spec);

/* Reads [HOSTPORT:]GUESTPORT, and may write to it. Returns NULL, or what to tell the user. */
const char *forward_parse(struct forward *forward, char *value);
