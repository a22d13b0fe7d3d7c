#include "protocol/card_spec.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define DEFAULT_HOST_IP 0xc0a82101 /* 192.168.33.1 */
#define DEFAULT_GUEST_IP 0xc0a8210f

enum { FIRST_NAME_SERVER = 3 };
enum { USER = 1 << CARD_USER, TAP = 1 << CARD_TAP, ANY = USER | TAP | 1 << CARD_NONE };

struct key {
	const char *name;
	unsigned int modes;
	bool repeatable;

	/* Returns NULL, or what to tell the user. It may write to `value`. */
	const char *(*read)(struct card_spec *spec, char *value);
};

static bool read_number(const char *text, unsigned long least, unsigned long most, unsigned long *number)
{
	*number = strtoul(text, NULL, 10);
	return *text && !text[strspn(text, "0123456789")] && *number >= least && *number <= most;
}

static bool read_address(const char *text, uint32_t *address)
{
	struct in_addr parsed = { 0 };
	bool valid = inet_pton(AF_INET, text, &parsed) == 1;

	*address = ntohl(parsed.s_addr);
	return valid;
}

static const char *read_mode(struct card_spec *spec, char *value)
{
	static const char *const names[] = { [CARD_NONE] = "none", [CARD_USER] = "user", [CARD_TAP] = "tap" };

	for (spec->mode = 0; spec->mode < ARRAY_SIZE(names); spec->mode++)
		if (!strcmp(value, names[spec->mode]))
			return NULL;
	return "the mode is user, tap or none";
}

static const char *read_mac(struct card_spec *spec, char *value)
{
	const char *remedy = "give a unicast MAC such as 02:15:15:15:15:15";

	for (size_t i = 0; i < ETH_ALEN; i++) {
		const char *part = strsep(&value, ":");

		if (!part || !*part || strlen(part) > 2 || part[strspn(part, "0123456789abcdefABCDEF")])
			return remedy;
		spec->mac[i] = strtoul(part, NULL, 16);
	}
	return value || spec->mac[0] & 1 || !memcmp(spec->mac, (uint8_t[ETH_ALEN]){ 0 }, ETH_ALEN) ? remedy
	                                                                                           : NULL;
}

static const char *read_station(const char *value, uint32_t *address)
{
	if (!read_address(value, address) || *address >> 24 == 0 || *address >> 24 == IN_LOOPBACKNET ||
	    *address >> 24 >= 224 || (*address & 0xff) == 0 || (*address & 0xff) == 0xff)
		return "give a unicast IPv4 address that ends in 1 to 254, such as 192.168.33.15";
	return NULL;
}

static const char *read_guest_ip(struct card_spec *spec, char *value)
{
	spec->guest_ip_given = true;
	return read_station(value, &spec->guest_ip);
}

static const char *read_host_ip(struct card_spec *spec, char *value)
{
	return read_station(value, &spec->host_ip);
}

const char *forward_parse(struct forward *forward, char *value)
{
	const char *host = strchr(value, ':') ? strsep(&value, ":") : NULL;
	unsigned long host_port = 0, guest_port;

	if ((host && !read_number(host, 1, UINT16_MAX, &host_port)) ||
	    !read_number(value, 1, UINT16_MAX, &guest_port))
		return "write [HOSTPORT:]GUESTPORT, with ports from 1 to 65535";
	*forward = (struct forward){ host_port, guest_port };
	return NULL;
}

static const char *read_forward(struct card_spec *spec, char *value)
{
	struct forward forward;
	const char *problem = forward_parse(&forward, value);

	if (problem)
		return problem;
	if (spec->forward_count == NETWORK_MAX_FORWARDS)
		return "a VM can forward 64 ports; leave some out";
	for (size_t i = 0; forward.host_port && i < spec->forward_count; i++)
		if (spec->forwards[i].host_port == forward.host_port)
			return "that host port is forwarded already; choose another";
	spec->forwards[spec->forward_count++] = forward;
	return NULL;
}

static const char *read_rule(struct policy *policy, char *value, bool allow)
{
	unsigned long bits = 32;
	uint32_t first;

	if (!read_address(strsep(&value, "/"), &first) || (value && !read_number(value, 0, 32, &bits)))
		return "give an IPv4 address or range, such as 10.1.2.3 or 10.0.0.0/8";
	if (first & ~range_mask(bits))
		return "the address has bits set beyond the prefix; give the range's first address";
	if (policy->rule_count == NAT_MAX_RULES)
		return "a card can have 256 allow and deny rules; join some into wider ranges";
	policy->rules[policy->rule_count++] = (struct rule){ { first, bits }, allow };
	return NULL;
}

static const char *read_allow(struct card_spec *spec, char *value)
{
	return read_rule(&spec->policy, value, true);
}

static const char *read_deny(struct card_spec *spec, char *value)
{
	return read_rule(&spec->policy, value, false);
}

static const char *read_program(const char *value, char **path)
{
	struct stat file;

	if (!strcmp(value, "none"))
		return NULL;
	*path = realpath(value, NULL);
	if (!*path || stat(*path, &file) < 0 || !S_ISREG(file.st_mode) || access(*path, X_OK) < 0)
		return "give the path of an executable file, or none";
	return NULL;
}

static const char *read_script(struct card_spec *spec, char *value)
{
	return read_program(value, &spec->script);
}

static const char *read_downscript(struct card_spec *spec, char *value)
{
	return read_program(value, &spec->downscript);
}

static const char *read_tapif(struct card_spec *spec, char *value)
{
	spec->tapif = strdup(value);
	return *value && spec->tapif ? NULL : "give a tap's name, or a macvtap's path";
}

static const char *read_fd(struct card_spec *spec, char *value)
{
	unsigned long fd;

	if (!read_number(value, STDERR_FILENO + 1, INT_MAX, &fd))
		return "give the number of an open tap descriptor, 3 or more";
	spec->fd = (int)fd;
	return NULL;
}

static const char *read_vhost(struct card_spec *spec, char *value)
{
	(void)spec;
	return strcmp(value, "0") ? "vhost is not supported, since its state does not fork; leave it out"
	                          : NULL;
}

static const char *read_mq(struct card_spec *spec, char *value)
{
	(void)spec;
	return strcmp(value, "1") ? "a card has one pair of queues; leave mq out" : NULL;
}

static const char *read_trans(struct card_spec *spec, char *value)
{
	(void)spec;
	return strcmp(value, "pci") ? "the only transport is pci; leave trans out" : NULL;
}

static const struct key keys[] = {
	{ "mode", ANY, false, read_mode },
	{ "guest_mac", USER | TAP, false, read_mac },
	{ "guest_ip", USER | TAP, false, read_guest_ip },
	{ "host_ip", USER | TAP, false, read_host_ip },
	{ "forward", USER, true, read_forward },
	{ "allow", USER, true, read_allow },
	{ "deny", USER, true, read_deny },
	{ "script", TAP, false, read_script },
	{ "downscript", TAP, false, read_downscript },
	{ "tapif", TAP, false, read_tapif },
	{ "fd", TAP, false, read_fd },
	{ "vhost", USER | TAP, false, read_vhost },
	{ "mq", USER | TAP, false, read_mq },
	{ "trans", USER | TAP, false, read_trans },
};

static size_t find_key(const char *name)
{
	size_t i = 0;

	while (i < ARRAY_SIZE(keys) && strcmp(keys[i].name, name) != 0)
		i++;
	return i;
}

static int read_pair(struct card_spec *spec, char *pair, bool *given, struct error *error)
{
	char quoted[128];
	const char *problem;
	size_t key;

	copy_text(quoted, pair);
	key = find_key(strsep(&pair, "="));
	if (key == ARRAY_SIZE(keys))
		problem = "the keys are mode, guest_mac, guest_ip, host_ip, forward, allow, deny, script, "
			  "downscript, tapif and fd";
	else if (given[key] && !keys[key].repeatable)
		problem = "that key is given twice; leave one out";
	else if (!(problem = keys[key].read(spec, pair ? pair : (char[]){ "" })))
		given[key] = true;
	return problem ? fail(error, "--network '%s': %s", quoted, problem) : 0;
}

/* Without a mode it is kvmtool's tap, unless a key that kvmtool lacks says otherwise. */
static int settle_mode(struct card_spec *spec, const bool *given, struct error *error)
{
	if (!given[find_key("mode")])
		spec->mode = spec->forward_count || spec->policy.rule_count ? CARD_USER : CARD_TAP;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (given[i] && !(keys[i].modes & 1 << spec->mode))
			return fail(error, "--network: %s needs mode=%s", keys[i].name,
			            keys[i].modes == USER  ? "user"
			            : keys[i].modes == TAP ? "tap"
			                                   : "user or mode=tap");
	return 0;
}

static int settle_policy(struct card_spec *spec, struct error *error)
{
	struct policy *policy = &spec->policy;

	policy->gateway = spec->host_ip;
	policy->name_server = (spec->host_ip & range_mask(SUBNET_BITS)) + FIRST_NAME_SERVER;
	while (policy->name_server == spec->host_ip || policy->name_server == spec->guest_ip)
		policy->name_server++;
	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++) {
		struct range range = rule->range;

		if (!rule->allow && range.bits >= SUBNET_BITS && range_has(range, policy->gateway) &&
		    !range_has(range, policy->name_server))
			return fail(
				error,
				"--network 'deny=%s/%u': the gateway stands for the host's loopback; use deny=127.0.0.0/8",
				inet_ntoa((struct in_addr){ htonl(range.first) }), range.bits);
		if (rule->allow && range.bits && !range_has(range, policy->name_server) &&
		    policy_never_routes(policy, range.first) &&
		    policy_never_routes(policy, range.first | ~range_mask(range.bits)))
			return fail(
				error,
				"--network 'allow=%s/%u': the guest's own subnet, 0.0.0.0/8 and 224.0.0.0/3 are "
				"never routed; to reach the host through the gateway, use allow=127.0.0.1",
				inet_ntoa((struct in_addr){ htonl(range.first) }), range.bits);
	}
	return 0;
}

bool card_spec_addresses_tap(const struct card_spec *spec)
{
	return spec->mode == CARD_TAP && !spec->script && !spec->tapif && spec->fd < 0;
}

static int check_whole(struct card_spec *spec, const bool *given, struct error *error)
{
	if (spec->tapif && spec->fd >= 0)
		return fail(error, "--network: tapif and fd each name a tap; give one");
	if (spec->mode == CARD_TAP && !card_spec_addresses_tap(spec) && !spec->guest_ip_given &&
	    given[find_key("host_ip")])
		return fail(error,
		            "--network: with script, tapif or fd, host_ip is only the guest's gateway; "
		            "add guest_ip, or leave it out");
	/* An address that is given brings the other into its subnet. */
	if (!spec->guest_ip_given)
		spec->guest_ip = (spec->host_ip & range_mask(SUBNET_BITS)) | (DEFAULT_GUEST_IP & 0xff);
	if (!given[find_key("host_ip")])
		spec->host_ip = (spec->guest_ip & range_mask(SUBNET_BITS)) | (DEFAULT_HOST_IP & 0xff);
	if (spec->guest_ip == spec->host_ip ||
	    !range_has((struct range){ spec->host_ip, SUBNET_BITS }, spec->guest_ip))
		return fail(error, "--network: give guest_ip and host_ip two different addresses in one /24");
	return spec->mode == CARD_USER ? settle_policy(spec, error) : 0;
}

int card_spec_parse(struct card_spec *spec, const char *text, unsigned int number, struct error *error)
{
	char *copy = strdup(text), *rest = copy;
	bool given[ARRAY_SIZE(keys)] = { 0 };
	int result = copy ? 0 : fail_errno(error, "cannot read --network");

	*spec = (struct card_spec){
		.mac = { 0x02, 0x15, 0x15, 0x15, 0x15, 0x15 + number },
		.host_ip = DEFAULT_HOST_IP,
		.fd = -1,
	};
	copy_text(spec->text, text);
	while (result == 0 && rest)
		result = read_pair(spec, strsep(&rest, ","), given, error);
	free(copy);
	return result < 0 || settle_mode(spec, given, error) < 0 ? -1 : check_whole(spec, given, error);
}

static int read_rule_pair(struct card_spec *spec, char *pair, struct error *error)
{
	bool given[ARRAY_SIZE(keys)] = { 0 };

	if (!strcmp(pair, "none") || !strcmp(pair, "mode=none"))
		return read_pair(spec, (char[]){ "deny=0.0.0.0/0" }, given, error);
	if (strncmp(pair, "allow=", strlen("allow=")) != 0 && strncmp(pair, "deny=", strlen("deny=")) != 0)
		return fail(error, "--network '%.128s': a fork takes only deny=RANGE, allow=RANGE and none",
		            pair);
	return read_pair(spec, pair, given, error);
}

int card_spec_replace_rules(struct card_spec *spec, const char *text, struct error *error)
{
	char *copy = strdup(text), *rest = copy;
	int result = copy ? 0 : fail_errno(error, "cannot read --network");

	spec->policy.rule_count = 0;
	while (result == 0 && rest)
		result = read_rule_pair(spec, strsep(&rest, ","), error);
	free(copy);
	return result < 0 ? -1 : settle_policy(spec, error);
}

static bool append_key(struct card_spec *spec, const char *key)
{
	const size_t used = strlen(spec->text);

	if (used + strlen(key) >= sizeof(spec->text))
		return false;
	memcpy(spec->text + used, key, strlen(key) + 1);
	return true;
}

void card_spec_rewrite_text(struct card_spec *spec)
{
	char key[sizeof(",allow=255.255.255.255/255")];
	bool fits = true;

	copy_text(spec->text, "mode=user");
	for (uint32_t i = 0; fits && i < spec->policy.rule_count; i++) {
		const struct rule *rule = &spec->policy.rules[i];

		snprintf(key, sizeof(key), ",%s=%s/%u", rule->allow ? "allow" : "deny",
		         inet_ntoa((struct in_addr){ htonl(rule->range.first) }), rule->range.bits);
		fits = append_key(spec, key);
	}
	if (!fits)
		copy_text(spec->text, "mode=user,deny=0.0.0.0/0");
	for (const struct forward *one = spec->forwards; one < spec->forwards + spec->forward_count; one++) {
		if (one->host_port)
			snprintf(key, sizeof(key), ",forward=%u:%u", one->host_port, one->guest_port);
		else
			snprintf(key, sizeof(key), ",forward=%u", one->guest_port);
		append_key(spec, key);
	}
}
