#include "client/copies.h"

#include <errno.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/util.h"
#include "client/checks.h"
#include "client/control.h"
#include "family/prune.h"

static int check_one(const struct copy_check *check, const json_t *copy, struct error *error)
{
	const char *name = json_string_value(json_object_get(copy, "name"));

	if (!name)
		return fail(error, "the VM did not name its copy; see that this lkvm started it");
	return copy_check_name(check, name, error);
}

/* A template is the reply itself. */
static int check_all(const struct copy_check *check, const json_t *reply, struct error *error)
{
	const json_t *clones = json_object_get(reply, "clones");

	if (!json_array_size(clones))
		return check_one(check, reply, error);
	for (size_t i = 0; i < json_array_size(clones); i++)
		if (check_one(check, json_array_get(clones, i), error) < 0)
			return -1;
	return 0;
}

static void stop_if_copy(const struct copy_check *check, const char *name)
{
	struct client client = { .fd = -1 };
	struct record record;
	struct error ignored;
	int fd = record_open(check->home, name, &record, &ignored);

	if (fd < 0)
		return;
	if (copy_check_name(check, name, &ignored) == 0 && record.serial >= check->next_serial &&
	    client_open(&client, check->home, name, PATIENCE_MS, &ignored) == 0 &&
	    client_stop(&client, &ignored) == 0 && record_wait(fd, &record, &ignored) == 0)
		prune_record(check->home, &record);
	client_close(&client);
	close(fd);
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

/* A failed command leaves no copy running, so this stops those in the reply that pass the check. */
static void stop_named(const struct copy_check *check, const json_t *reply)
{
	const json_t *clones = json_object_get(reply, "clones");

	for (size_t i = 0; i < MAX(json_array_size(clones), 1); i++) {
		const char *name = json_string_value(
			json_object_get(clones ? json_array_get(clones, i) : reply, "name"));

		if (name)
			stop_if_copy(check, name);
	}
}

json_t *copies_ask(int home, const char *source, const char *name, json_t *request, struct error *error)
{
	const json_int_t count = json_integer_value(json_object_get(request, "count"));
	struct client client = { .fd = -1 };
	struct copy_check check;
	json_t *reply;

	if ((name && name_check(name, error) < 0) ||
	    client_open(&client, home, source, CLIENT_WAIT_FOR_EVER, error) < 0 ||
	    copy_check_begin(&check, home, source, error) < 0) {
		client_close(&client);
		json_decref(request);
		return NULL;
	}
	if (name)
		json_object_set_new(request, "name", json_string(name));
	reply = client_call(&client, request, error);
	client_close(&client);
	if (!reply && error->code == ENOENT && name && check.has_record)
		stop_orphans(&check, name, count);
	if (!reply || check_all(&check, reply, error) == 0)
		return reply;
	if (check.has_record)
		stop_named(&check, reply);
	json_decref(reply);
	return NULL;
}
