#include "client/export_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/util.h"
#include "client/control.h"
#include "storage/store.h"

static int receive_file(const struct client *client)
{
	struct pollfd socket = { client->fd, POLLIN, 0 };
	struct fd_parcel parcel;
	char byte;

	if (TEMP_FAILURE_RETRY(poll(&socket, 1, client->timeout_ms)) > 0 &&
	    fd_receive(client->fd, &byte, 1, &parcel, 0) == 1 && parcel.count == 1)
		return parcel.fds[0];
	errno = EPROTO;
	return -1;
}

static int receive_stack(const struct client *client, long index, struct stack *stack, struct error *error)
{
	json_t *reply =
		client_call(client, json_pack("{sssI}", "op", "disk", "index", (json_int_t)index), error);
	json_int_t count = json_integer_value(json_object_get(reply, "layers"));

	if (!reply)
		return -1;
	stack->start = json_integer_value(json_object_get(reply, "start"));
	stack->size = json_integer_value(
		json_object_get(reply, json_object_get(reply, "start") ? "length" : "size"));
	json_decref(reply);
	if (count < 0 || count > STORE_MAX_LAYERS || !stack->size || stack->size % SECTOR ||
	    stack->size > IMAGE_MAX_SIZE)
		return fail(error, "'%s' sent a reply that makes no sense; see that this lkvm started it",
		            client->name);
	stack->image.fd = receive_file(client);
	while (stack->image.fd >= 0 && stack->count < (size_t)count &&
	       (stack->layers[stack->count] = layer_load(receive_file(client), stack->size, MAP_LIVE)))
		stack->count++;
	if (stack->image.fd < 0 || stack->count < (size_t)count)
		return fail_errno(error, "cannot receive the disk of '%s'", client->name);
	return 0;
}

static int fill(int fd, const struct stack *stack)
{
	uint64_t at = 0;

	if (ftruncate(fd, stack->size) < 0 ||
	    stack_copy(stack, &(struct copy_target){ .fd = fd, .blank = true }, &at, UINT64_MAX) < 0)
		return -1;
	return fsync(fd);
}

/* Where the file system allows, the file gets its name only once it is whole. */
static int write_file(const char *path, const struct stack *stack, struct error *error)
{
	char other[PATH_MAX];
	int fd, result;
	bool named;

	copy_text(other, path);
	fd = open(dirname(other), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	snprintf(other, sizeof(other), "/proc/self/fd/%d", fd);
	named = access(other, F_OK) < 0;
	if (named) {
		fd_close(&fd);
		fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	if (fd < 0)
		return fail_errno(error, "cannot create %s", path);
	result = fill(fd, stack);
	if (result == 0 && !named)
		result = linkat(AT_FDCWD, other, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0 ? -1 : fsync(fd);
	if (result < 0)
		error_set_errno(error, "cannot write %s", path);
	if (result < 0 && named)
		unlink(path);
	close(fd);
	return result;
}

int export_disk(int home, const char *name, long index, const char *path, struct error *error)
{
	struct layer *layers[STORE_MAX_LAYERS];
	struct stack stack = { .image = { -1, -1 }, .layers = layers };
	struct client client;
	struct stat status;
	int result;

	if (lstat(path, &status) == 0)
		return fail(error, "%s exists; delete it, or name a new file", path);
	if (client_open(&client, home, name, PATIENCE_MS, error) < 0)
		return -1;
	signal(SIGXFSZ, SIG_IGN);
	result = receive_stack(&client, index, &stack, error) < 0 ? -1 : write_file(path, &stack, error);
	client_close(&client);
	fd_close(&stack.image.fd);
	while (stack.count)
		layer_free(layers[--stack.count]);
	return result;
}
