#include "monitor/control/disk_request.h"

#include <unistd.h>

#include "devices/disk/block.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"

/*
 * A disk that is only part of its file gets no "size", so that a client which does not know "start" cannot
 * take the whole file for the disk.
 */
static json_t *describe(const struct store *store)
{
	json_int_t start = store->image.start, size = store->image.size, count = store->count;

	if (store->image.path)
		return json_pack("{sIsI}", "size", size, "layers", count);
	return json_pack("{sIsIsI}", "start", start, "length", size, "layers", count);
}

/* The client does the copying, so the VM is held up no longer than by a fork. */
int disk_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error)
{
	const char *operation;
	json_int_t index = 0;
	json_error_t problem;
	struct store *store;
	int socket, result;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sss?I}", "op", &operation, "index", &index) < 0)
		return fail(error, "a disk request takes an integer index: %s", problem.text);
	if (index < 0 || !block_find(&monitor->machine.virtio, index))
		return fail(error, "'%s' has no disk %lld; disks are those given with -d, counted from 0",
		            monitor->member.name, (long long)index);
	store = &block_find(&monitor->machine.virtio, index)->store;
	store_freeze(store);
	socket = connection_take_socket(monitor, connection);
	reply_json_now(socket, describe(store));
	result = fd_send(socket, "", 1, &store->image.reader.fd, 1);
	for (size_t i = 0; i < store->count && result == 0; i++)
		result = fd_send(socket, "", 1, &store->layers[i]->reader, 1);
	close(socket);
	return 0;
}
