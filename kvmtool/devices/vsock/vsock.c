#include "devices/vsock/vsock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/callers.h"
#include "devices/machine.h"
#include "devices/virtio/plain.h"
#include "devices/vsock/ports.h"
#include "devices/vsock/to_host.h"

enum { FIRST_GUEST_CID = VSOCK_HOST_CID + 1 };

static struct vsock *as_vsock(struct virtio *device)
{
	return container_of(device, struct vsock, virtio);
}

/* A packet that belongs to no connection either opens one, or is answered with a reset. */
static struct stream *answer_stranger(struct machine *machine, struct vsock *vsock,
                                      const struct virtio_vsock_hdr *header)
{
	bool calls = header->op == VIRTIO_VSOCK_OP_REQUEST && header->type == VIRTIO_VSOCK_TYPE_STREAM &&
	             stream_check_room(machine, vsock);
	int fd = calls ? machine->host->connect_vsock(machine, header->dst_port) : -1;
	struct stream *stream = stream_create(machine, vsock, fd, STREAM_OPEN);

	if (!stream)
		return NULL;
	stream->host_port = header->dst_port;
	stream->guest_port = header->src_port;
	stream->guest_window = header->buf_alloc;
	stream->owed = VIRTIO_VSOCK_OP_RESPONSE;
	if (fd < 0)
		stream_close(stream, true);
	return stream;
}

static uint32_t transmit(struct machine *machine, struct virtio *device, struct chain *chain)
{
	struct vsock *vsock = as_vsock(device);
	struct stream *stream;
	struct virtio_vsock_hdr header;

	if (buffers_take(&chain->readable, &header, sizeof(header)) != sizeof(header) ||
	    header.src_cid != vsock->config.guest_cid || header.dst_cid != VSOCK_HOST_CID)
		return 0;
	stream = stream_find(vsock, header.dst_port, header.src_port);
	if (stream)
		stream_receive(stream, &header, &chain->readable);
	else if (header.op != VIRTIO_VSOCK_OP_RST)
		stream = answer_stranger(machine, vsock, &header);
	if (stream)
		stream_advance(machine, stream);
	return 0;
}

static void vsock_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	struct streams *starved = &as_vsock(device)->starved;

	if (queue == VSOCK_TRANSMIT)
		virtqueue_serve(machine, device, queue, transmit);
	while (!TAILQ_EMPTY(starved) && stream_advance(machine, TAILQ_FIRST(starved)))
		continue;
	virtqueue_publish(machine, device, VSOCK_RECEIVE);
}

static void advance_all(struct machine *machine, struct vsock *vsock)
{
	for (struct stream *stream = TAILQ_FIRST(&vsock->all), *next; stream; stream = next) {
		next = TAILQ_NEXT(stream, link);
		stream_advance(machine, stream);
	}
	virtqueue_publish(machine, &vsock->virtio, VSOCK_RECEIVE);
}

static void vsock_reset(struct machine *machine, struct virtio *device)
{
	struct stream *stream;

	TAILQ_FOREACH (stream, &as_vsock(device)->all, link)
		stream_close(stream, false);
	advance_all(machine, as_vsock(device));
}

/* A client left waiting would make the loop spin. */
static void turn_away(struct vsock *vsock)
{
	int fd;

	fd_close(&vsock->spare);
	fd = accept4(vsock->listener.fd, NULL, NULL, SOCK_CLOEXEC);
	fd_close(&fd);
	vsock->spare = fcntl(vsock->listener.fd, F_DUPFD_CLOEXEC, 0);
}

static void accept_client(void *context, struct watch *watch)
{
	struct machine *machine = context;
	struct vsock *vsock = container_of(watch, struct vsock, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct stream *stream;

	if (fd < 0) {
		if (errno == EMFILE)
			turn_away(vsock);
		return;
	}
	stream = stream_create(machine, vsock, fd, STREAM_GREETING);
	if (stream)
		stream_advance(machine, stream);
	virtqueue_publish(machine, &vsock->virtio, VSOCK_RECEIVE);
}

/*
 * Each connection gets a reset of its own. The transport's reset event would cost every clone an interrupt,
 * and new connections would have to wait until the guest had handled it.
 */
static void vsock_inherit(struct virtio *device, struct fd_list *keep)
{
	struct stream *stream;

	(void)keep;
	as_vsock(device)->has_been_full = false;
	ports_clear(&as_vsock(device)->checkpoint);
	TAILQ_FOREACH (stream, &as_vsock(device)->all, link)
		stream_disown(stream);
}

static int vsock_attach(struct machine *machine, struct virtio *device, enum attach_reason reason,
                        struct error *error)
{
	struct vsock *vsock = as_vsock(device);
	int fd;

	(void)reason;
	advance_all(machine, vsock);
	fd = machine->host->listen_vsock(machine, error);
	if (fd < 0)
		return -1;
	vsock->spare = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	loop_add(machine->loop, &vsock->listener, fd, accept_client, machine);
	return 0;
}

/* What the guest sent last is left in the sockets, for clients to read after the VM has gone. */
static int vsock_finish(struct machine *machine, struct virtio *device, struct error *error)
{
	const int room = 4 * VSOCK_WINDOW;
	struct stream *stream;

	(void)machine, (void)error;
	TAILQ_FOREACH (stream, &as_vsock(device)->all, link) {
		if (!stream->backlog_size)
			continue;
		setsockopt(stream->watch.fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
		to_host_flush(stream);
	}
	return 0;
}

static int vsock_checkpoint(struct virtio *device, struct error *error)
{
	struct vsock *vsock = as_vsock(device);

	return ports_list(&vsock->checkpoint, vsock) < 0
	               ? fail_errno(error, "cannot list the vsock connections")
	               : 0;
}

/* A client that is still waiting called the guest that is gone, and must not leave its mark on this one. */
static int vsock_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	struct vsock *vsock = as_vsock(device);

	if (vsock->listener.revents)
		callers_refuse(vsock->listener.fd);
	vsock->listener.revents = 0;
	vsock_reset(machine, device);
	if (ports_reset(&vsock->checkpoint, vsock) < 0)
		return fail_errno(error, "cannot reset the vsock connections");
	advance_all(machine, vsock);
	return 0;
}

static void vsock_drop_state(struct virtio *device)
{
	for (struct stream *stream = TAILQ_FIRST(&as_vsock(device)->all), *next; stream; stream = next) {
		next = TAILQ_NEXT(stream, link);
		stream_destroy(stream);
	}
}

static void vsock_save_plan(struct virtio *device, struct archive *archive)
{
	uint32_t cid = as_vsock(device)->config.guest_cid;

	archive_field(archive, cid);
}

static void vsock_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	struct error error;
	uint32_t cid = 0;

	(void)grants;
	archive_field(archive, cid);
	if (archive_expect(archive, cid > VSOCK_HOST_CID && cid < UINT32_MAX, "vsock address") &&
	    archive_expect(archive, !virtio_find(bus, &vsock_type, 0), "set of devices") &&
	    vsock_create(bus, cid, &error) < 0)
		archive_fail(archive, "%s", error.text);
}

static void archive_connections(void *vsock, struct archive *archive)
{
	ports_archive(vsock, archive);
}

static const struct field vsock_fields[] = {
	SAVED_AS(vsock, virtio, 1, virtio_fields),
	SAVED(vsock, calls, 1),
	SAVED_BY(vsock, all, 1, archive_connections),
	NOT_SAVED(config, starved, count, socket_count, has_been_full, checkpoint, listener, spare),
};

static void vsock_list_needs(struct virtio *device, struct host_needs *needs)
{
	(void)device;
	needs->has_vsock = true;
}

static int vsock_create_if_wanted(struct virtio_bus *bus, const struct device_options *options,
                                  struct error *error)
{
	return !device_option(options, "no-vsock")->on
	               ? vsock_create(bus, device_option(options, "vsock")->integer ?: FIRST_GUEST_CID, error)
	               : 0;
}

const struct virtio_type vsock_type = {
	.name = "vsock",
	.id = VIRTIO_ID_VSOCK,
	.queue_count = VSOCK_QUEUES,
	.flags = { { FLAG_INTEGER,
	             .flag = { 0, "vsock", "CID", .help = "the guest's vsock address (default 3)",
	                       .min = FIRST_GUEST_CID, .max = UINT32_MAX - 1 } },
	           { FLAG_SWITCH,
	             .flag = { 0, "no-vsock", NULL, .help = "no vsock, and so no lkvm exec or cp" } } },
	.fields = vsock_fields,
	.create = vsock_create_if_wanted,
	.list_needs = vsock_list_needs,
	.notify = vsock_notify,
	.reset = vsock_reset,
	.quiesce = virtio_quiesce_nothing,
	.inherit = vsock_inherit,
	.attach = vsock_attach,
	.finish = vsock_finish,
	.checkpoint = vsock_checkpoint,
	.rewind = vsock_rewind,
	.drop_state = vsock_drop_state,
	.hand_over = virtio_hand_over_fields,
	.save_plan = vsock_save_plan,
	.load_plan = vsock_load_plan,
	.refuse_unused_grants = virtio_refuse_nothing,
};

int vsock_create(struct virtio_bus *bus, uint32_t cid, struct error *error)
{
	struct vsock *vsock = virtio_create(bus, &vsock_type, sizeof(*vsock), error);

	if (!vsock)
		return -1;
	vsock->config.guest_cid = cid;
	vsock->virtio.config = &vsock->config;
	vsock->virtio.config_size = sizeof(vsock->config);
	TAILQ_INIT(&vsock->all);
	TAILQ_INIT(&vsock->starved);
	return 0;
}
