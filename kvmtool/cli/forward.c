#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"
#include "client/keeper.h"
#include "protocol/card_spec.h"

static struct forward parse_ports(const struct syntax *syntax, const char *ports)
{
	char *copy = strdup(ports ?: "");
	struct forward forward = { 0 };
	const char *problem = copy ? forward_parse(&forward, copy) : "out of memory";

	free(copy);
	if (problem)
		usage_error(syntax, "%s", problem);
	return forward;
}

int command_forward(int argc, char **argv)
{
	const char *name = NULL, *ports = NULL;
	bool json = false;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "json", NULL, "print an object with both ports", .on = &json },
		{ 0 },
	};
	const struct syntax syntax = { "forward", "-n NAME [HOSTPORT:]GUESTPORT", flags, &ports };
	struct forward forward;
	struct record record;
	json_t *reply;
	int home;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	forward = parse_ports(&syntax, ports);
	home = open_home_or_die();
	if (forward.host_port) {
		close(open_record_or_die(home, name, &record));
		keeper_permit_port(home, record.family, record.serial, forward.host_port);
	}
	reply = call_or_die(home, name,
	                    json_pack("{sssisi}", "op", "forward", "guest_port", forward.guest_port,
	                              "host_port", forward.host_port));
	if (json)
		print_json(json_incref(reply));
	else
		printf("%lld\n", json_integer_value(json_object_get(reply, "host_port")));
	json_decref(reply);
	return 0;
}
