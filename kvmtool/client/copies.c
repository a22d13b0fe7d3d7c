#include "client/copies.h"

#include <errno.h>
#include <unistd.h>

#include "base/util.h"
#include "client/checks.h"
#include "client/keeper.h"
#include "client/stop.h"
#include "family/prune.h"

/* A fork's reply has a list of clones. A template's reply holds the one name itself. */
const char *copies_name(const json_t *reply, size_t index)
{
	const json_t *clones = json_object_get(reply, "clones");
	const json_t *copy = clones ? json_array_get(clones, index) : index ? NULL : reply;

	return copy ? json_string_value(json_object_get(copy, "name")) ?: "" : NULL;
}

static int check_all(const struct copy_check *check, const json_t *reply, struct error *error)
{
	const char *name = copies_name(reply, 0) ?: "";

	for (size_t i = 0; name; name = copies_name(reply, ++i)) {
		if (!*name)
			return fail(error, "the VM did not name its copy; see that this lkvm started it");
		if (copy_check_name(check, name, &(struct record){ 0 }, error) < 0)
			return -1;
	}
	return 0;
}

/* Stops `name` if the request made it. No caller was told of that VM, so its record goes too. */
static void stop_if_copy(const struct copy_check *check, const char *name)
{
	struct record record;
	struct error ignored;

	if (check->has_record && copy_check_name(check, name, &record, &ignored) == 0 &&
	    record.serial >= check->next_serial && !record.ending.at &&
	    stop_listed(check->home, &record, &ignored) == 0)
		prune_record(check->home, &record);
}

static void stop_orphans(const struct copy_check *check, const char *name, json_int_t count)
{
	char numbered[NAME_SIZE];
	struct error ignored;

	if (!count)
		stop_if_copy(check, name);
	for (uint32_t index = 1; index <= count && name_numbered(numbered, name, index, &ignored) == 0;
	     index++)
		stop_if_copy(check, numbered);
}

void copies_stop(int home, const json_t *reply)
{
	const char *name;

	for (size_t i = 0; (name = copies_name(reply, i)); i++)
		stop_named(home, name, &(struct error){ 0 });
}

static int take_ownership(const struct copies_order *order, const struct copy_check *check,
                          struct error *error)
{
	uint64_t token;

	if (!order->ownership || !check->has_record)
		return 0;
	*order->ownership = keeper_become_owner(order->home, check->source.family, &token, error);
	if (*order->ownership < 0)
		return error->code == ENOENT ? 0 : -1;
	json_object_set_new(order->request, "owner", json_integer((json_int_t)token));
	return 0;
}

json_t *copies_ask(const struct copies_order *order, struct error *error)
{
	const json_int_t count = json_integer_value(json_object_get(order->request, "count"));
	struct client client = { .fd = -1 };
	struct copy_check check;
	const char *name;
	json_t *reply;

	if (order->ownership)
		*order->ownership = -1;
	if ((order->name && name_check(order->name, error) < 0) ||
	    client_open(&client, order->home, order->source, order->timeout_ms, error) < 0 ||
	    copy_check_begin(&check, order->home, order->source, error) < 0 ||
	    take_ownership(order, &check, error) < 0) {
		client_close(&client);
		json_decref(order->request);
		return NULL;
	}
	if (order->name)
		json_object_set_new(order->request, "name", json_string(order->name));
	reply = client_call(&client, order->request, error);
	client_close(&client);
	if (!reply && error->code == ENOENT && order->name)
		stop_orphans(&check, order->name, count);
	if (!reply || check_all(&check, reply, error) == 0)
		return reply;
	for (size_t i = 0; (name = copies_name(reply, i)); i++)
		stop_if_copy(&check, name);
	json_decref(reply);
	return NULL;
}
