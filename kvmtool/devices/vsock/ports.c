#include "devices/vsock/ports.h"

#include <stdlib.h>

void ports_clear(struct port_list *list)
{
	free(list->ports);
	*list = (struct port_list){ 0 };
}

int ports_list(struct port_list *list, const struct vsock *vsock)
{
	const struct stream *stream;

	ports_clear(list);
	if (!vsock->count)
		return 0;
	list->ports = calloc(vsock->count, sizeof(*list->ports));
	if (!list->ports)
		return -1;
	TAILQ_FOREACH (stream, &vsock->all, link) {
		if (!stream_is_known_to_guest(stream))
			continue;
		list->ports[list->count].host = stream->host_port;
		list->ports[list->count++].guest = stream->guest_port;
	}
	return 0;
}

int ports_reset(const struct port_list *list, struct vsock *vsock)
{
	for (uint32_t i = 0; list->ports && i < list->count; i++) {
		struct stream *stream = stream_add(vsock, STREAM_OPEN);

		if (!stream)
			return -1;
		stream->host_port = list->ports[i].host;
		stream->guest_port = list->ports[i].guest;
		stream_close(stream, true);
	}
	return 0;
}

void ports_archive(struct vsock *vsock, struct archive *archive)
{
	struct port_list list = { 0 };
	bool has_memory = archive->loading || ports_list(&list, vsock) == 0;

	archive_field(archive, list.count);
	if (archive_expect(archive, list.count <= VSOCK_MAX_STREAMS, "number of vsock connections") &&
	    archive->loading && list.count)
		has_memory = (list.ports = calloc(list.count, sizeof(*list.ports)));
	for (uint32_t i = 0; list.ports && i < list.count; i++) {
		archive_field(archive, list.ports[i].host);
		archive_field(archive, list.ports[i].guest);
	}
	if (!has_memory || (archive->loading && !archive->failed && ports_reset(&list, vsock) < 0))
		archive_fail(archive, "there is no memory for the vsock connections; free some");
	ports_clear(&list);
}
