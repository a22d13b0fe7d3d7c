#include "client/copies.h"

#include <errno.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"
#include "client/checks.h"
#include "client/control.h"
#include "family/keeper_socket.h"
#include "family/prune.h"

static int check_one(const struct kinship *kinship, const json_t *copy, struct error *error)
{
	const char *name = json_string_value(json_object_get(copy, "name"));

	if (!name)
		return fail(error, "the VM did not name its copy; see that this lkvm started it");
	return kinship_check_copy(kinship, name, error);
}

/* A template is the reply itself. */
static int check_all(const struct kinship *kinship, const json_t *reply, struct error *error)
{
	const json_t *clones = json_object_get(reply, "clones");

	if (!json_array_size(clones))
		return check_one(kinship, reply, error);
	for (size_t i = 0; i < json_array_size(clones); i++)
		if (check_one(kinship, json_array_get(clones, i), error) < 0)
			return -1;
	return 0;
}

static void stop_if_copy(const struct kinship *kinship, const char *name)
{
	struct client client = { .fd = -1 };
	struct record record;
	struct error ignored;
	int fd = record_open(kinship->home, name, &record, &ignored);

	if (fd < 0)
		return;
	if (kinship_check_copy(kinship, name, &ignored) == 0 && record.serial >= kinship->next_serial &&
	    client_open(&client, kinship->home, name, PATIENCE_MS, &ignored) == 0 &&
	    client_stop(&client, &ignored) == 0 && record_wait(fd, &record, &ignored) == 0)
		prune_record(kinship->home, &record);
	client_close(&client);
	close(fd);
}

static void stop_orphans(const struct kinship *kinship, const char *name, json_int_t count)
{
	char numbered[NAME_SIZE];
	struct error ignored;

	if (!count)
		stop_if_copy(kinship, name);
	for (uint32_t index = 1; index <= count && name_numbered(numbered, name, index, &ignored) == 0;
	     index++)
		stop_if_copy(kinship, numbered);
}

/* A failed command leaves no copy running, so this stops those in the reply that pass the check. */
static void stop_named(const struct kinship *kinship, const json_t *reply)
{
	const json_t *clones = json_object_get(reply, "clones");

	for (size_t i = 0; i < MAX(json_array_size(clones), 1); i++) {
		const char *name = json_string_value(
			json_object_get(clones ? json_array_get(clones, i) : reply, "name"));

		if (name)
			stop_if_copy(kinship, name);
	}
}

json_t *copies_ask(int home, const char *source, const char *name, json_t *request, struct error *error)
{
	const json_int_t count = json_integer_value(json_object_get(request, "count"));
	struct client client = { .fd = -1 };
	struct kinship kinship;
	json_t *reply;

	if ((name && name_check(name, error) < 0) ||
	    client_open(&client, home, source, CLIENT_WAIT_FOR_EVER, error) < 0 ||
	    kinship_open(&kinship, home, source, error) < 0) {
		client_close(&client);
		json_decref(request);
		return NULL;
	}
	if (name)
		json_object_set_new(request, "name", json_string(name));
	reply = client_call(&client, request, error);
	client_close(&client);
	if (!reply && error->code == ENOENT && name && kinship.has_record)
		stop_orphans(&kinship, name, count);
	if (!reply || check_all(&kinship, reply, error) == 0)
		return reply;
	if (kinship.has_record)
		stop_named(&kinship, reply);
	json_decref(reply);
	return NULL;
}
