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
	for (uint32_t i = 0; i < list->count; i++) {
		struct stream *stream = stream_add(vsock, STREAM_OPEN);

		if (!stream)
			return -1;
		stream->host_port = list->ports[i].host;
		stream->guest_port = list->ports[i].guest;
		stream_close(stream, true);
	}
	return 0;
}
