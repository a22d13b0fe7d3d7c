#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/restriction_flags.h"
#include "client/control.h"
#include "client/copies.h"
#include "client/process.h"

static void print_names(json_t *reply)
{
	const char *name;

	for (size_t i = 0; (name = copies_name(reply, i)); i++)
		puts(name);
	json_decref(reply);
}

static void print_details(json_t *reply)
{
	json_t *clone;
	size_t i;

	json_array_foreach (json_object_get(reply, "clones"), i, clone) {
		struct process_memory memory;

		if (process_read_memory(json_integer_value(json_object_get(clone, "pid")), &memory))
			json_object_set_new(clone, "private_kib", json_integer(memory.private_kib));
	}
	print_json(reply);
}

int command_fork(int argc, char **argv)
{
	const char *source = NULL, *name = NULL, *timeout = NULL;
	struct restriction_flags restrictions = { 0 };
	bool detach = false, resettable = false, json = false;
	long count = 0, pool = 0;
	const struct flag flags[] = {
		{ 'n', "src", "SOURCE", "the VM to clone", .text = &source },
		{ 0, "name", "SOURCE", "the same", .text = &source },
		{ 'd', "dst", "NAME", "the clone's name (default guest-PID)", .text = &name },
		{ 0, "count", "N", "make N clones, NAME-1 to NAME-N", 1, CLONES_MAX, .integer = &count },
		{ 0, "c", "N", NULL, 1, CLONES_MAX, .integer = &count },
		{ 0, "detach", NULL, "give the clones no console input", .on = &detach },
		{ 0, "resettable", NULL, "let lkvm reset rewind the clones", .on = &resettable },
		{ 0, "pool", "K", "have each clone keep K of its own built and waiting", 0, POOL_MAX,
		  .integer = &pool },
		{ 0, "timeout", "SECONDS", "kill each clone after this long", .text = &timeout },
		RESTRICTION_FLAGS(&restrictions),
		{ 0, "json", NULL, "print pids, memory and the time of each phase too", .on = &json },
		{ 0 },
	};
	const struct syntax syntax = { "fork", "-n SOURCE [FLAGS]", flags, NULL };
	json_t *seconds = NULL, *reply;
	struct copies_order order;
	struct error error;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, source);
	if (timeout)
		seconds = json_real((double)MAX(options_seconds(&syntax, "timeout", timeout), 2) /
		                    NS_PER_SECOND);
	order = (struct copies_order){ open_home_or_die(), source, name, .timeout_ms = CLIENT_WAIT_FOR_EVER };
	order.request =
		json_pack("{ssso*sbso*so*so*}", "op", "fork", "count", count ? json_integer(count) : NULL,
	                  "detach", detach, "resettable", resettable ? json_true() : NULL, "timeout", seconds,
	                  "pool", pool ? json_integer(pool) : NULL);
	json_object_update_new(order.request, restriction_flags_encode(&syntax, &restrictions));
	reply = copies_ask(&order, &error);
	if (!reply)
		die_of_refusal(source, &error);
	(json ? print_details : print_names)(json_incref(reply));
	if (fflush(stdout) != 0 || ferror(stdout)) {
		int code = errno;

		copies_stop(order.home, reply);
		die(EXIT_FATAL, "cannot write to stdout: %s", strerror(code));
	}
	json_decref(reply);
	return 0;
}
