#include "devices/disk/disk.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/disk/block.h"
#include "devices/disk/spec.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"

static int create(struct virtio_bus *bus, char *spec, bool as_root, struct error *error)
{
	struct disk_options options = { 0 };
	struct block *block;

	if (disk_spec_parse(spec, &options, error) < 0 || !(block = block_create(bus, error)) ||
	    store_open(&block->store, spec, options.mode, options.direct, error) < 0)
		return -1;
	block_describe(block, options.mode == STORE_READ_ONLY);
	if (as_root)
		virtio_add_params(bus, "root=/dev/vda %s", options.mode == STORE_READ_ONLY ? "ro" : "rw");
	return 0;
}

int disks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool as_root,
                 struct error *error)
{
	int result = 0;

	if (count > DISKS_MAX)
		return fail(error, "a VM can have %d disks; leave some out", DISKS_MAX);
	for (size_t i = 0; i < count && result == 0; i++) {
		char *spec = strdup(specs[i]);

		result = spec ? create(bus, spec, as_root && i == 0, error)
		              : fail_errno(error, "cannot make a disk");
		free(spec);
	}
	return result;
}

/* A part of a file has no "size", so that a client which knows of none cannot take the file for the disk. */
static json_t *describe(const struct store *store)
{
	json_int_t start = store->image.start, size = store->image.size, count = store->count;

	if (store->image.path)
		return json_pack("{sIsI}", "size", size, "layers", count);
	return json_pack("{sIsIsI}", "start", start, "length", size, "layers", count);
}

/* The client does the copying, so the VM is held up no longer than by a fork. */
int disk_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error)
{
	const char *operation;
	json_int_t index = 0;
	json_error_t problem;
	struct store *store;
	int socket, result;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?I}", "op", &operation, "index", &index) < 0)
		return fail(error, "a disk request takes an integer index: %s", problem.text);
	if (index < 0 || !block_find(&vm->virtio, index))
		return fail(error, "'%s' has no disk %lld; disks are those given with -d, counted from 0",
		            vm->member.name, (long long)index);
	store = &block_find(&vm->virtio, index)->store;
	store_freeze(store);
	socket = connection_take_socket(vm, connection);
	reply_json_now(socket, describe(store));
	result = fd_send(socket, "", 1, &store->image.reader.fd, 1);
	for (size_t i = 0; i < store->count && result == 0; i++)
		result = fd_send(socket, "", 1, &store->layers[i]->reader, 1);
	close(socket);
	return 0;
}

int disks_begin(const struct virtio_bus *bus, struct error *error)
{
	struct block *block;

	for (size_t i = 0; (block = block_find(bus, i)); i++)
		if (store_begin(&block->store, error) < 0)
			return -1;
	return 0;
}

void disks_keep(const struct virtio_bus *bus, struct fd_list *keep)
{
	struct block *block;

	for (size_t i = 0; (block = block_find(bus, i)); i++) {
		store_keep(&block->store);
		store_list_descriptors(&block->store, keep);
	}
}

bool disks_settle(const struct virtio_bus *bus, struct error *error)
{
	struct block *block;
	bool settled = true;

	for (size_t i = 0; (block = block_find(bus, i)); i++)
		settled &= store_settle(&block->store, error) != 0;
	return settled;
}
