#include "client/tunnel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/agent.h"
#include "family/home.h"

int tunnel_open(struct tunnel *tunnel, int home, const char *name, uint16_t port, struct error *error)
{
	char request[AGENT_OPENING_MAX + sizeof(port)];
	const char *end = mempcpy(request + agent_write_opening(request, AGENT_TUNNEL, sizeof(port)), &port,
	                          sizeof(port));

	memset(tunnel, 0, offsetof(struct tunnel, bytes));
	tunnel->name = name;
	tunnel->fd = home_connect(home, name, VSOCK_SUFFIX);
	if (tunnel->fd >= 0 && send(tunnel->fd, request, end - request, MSG_NOSIGNAL) == end - request)
		return 0;
	error_set_errno(error, "cannot reach the agent in '%s'", name);
	fd_close(&tunnel->fd);
	return -1;
}

void tunnel_fill(struct tunnel *tunnel)
{
	ssize_t size;

	tunnel->end -= tunnel->start;
	memmove(tunnel->bytes, tunnel->bytes + tunnel->start, tunnel->end);
	tunnel->start = 0;
	size = read(tunnel->fd, tunnel->bytes + tunnel->end, sizeof(tunnel->bytes) - tunnel->end);
	if (size > 0)
		tunnel->end += size;
	else if (size == 0 || errno != EAGAIN)
		tunnel->closed = true;
}

static enum tunnel_news want_more(const struct tunnel *tunnel, struct error *error)
{
	if (!tunnel->closed)
		return TUNNEL_NOTHING;
	error_set(error, "'%s' or its agent has ended; see lkvm logs -n %s", tunnel->name, tunnel->name);
	return TUNNEL_BROKEN;
}

static enum tunnel_news reject(const struct tunnel *tunnel, struct error *error)
{
	error_set(error, "the agent in '%s' sent what makes no sense", tunnel->name);
	return TUNNEL_BROKEN;
}

static enum tunnel_news take_frame(struct tunnel *tunnel, uint32_t type, struct error *error)
{
	if (agent_parse_error(tunnel->name, type, tunnel->data, tunnel->data_size, error))
		return TUNNEL_REFUSED;
	if (!tunnel->ready) {
		tunnel->ready = type == AGENT_READY;
		return tunnel->ready ? TUNNEL_READY : reject(tunnel, error);
	}
	if (type == AGENT_DATA)
		return tunnel->data_size ? TUNNEL_DATA : TUNNEL_SHUT;
	return type == AGENT_DONE ? TUNNEL_DONE : reject(tunnel, error);
}

enum tunnel_news tunnel_next(struct tunnel *tunnel, struct error *error)
{
	struct agent_header header;
	size_t size;

	if (!tunnel->greeted) {
		const int length = agent_parse_greeting(tunnel->bytes, tunnel->end, &(int){ 0 });

		if (length <= 0)
			return length ? reject(tunnel, error) : want_more(tunnel, error);
		tunnel->greeted = true;
		tunnel->start = length;
	}
	size = tunnel->end - tunnel->start;
	if (size < sizeof(header))
		return want_more(tunnel, error);
	memcpy(&header, tunnel->bytes + tunnel->start, sizeof(header));
	if (header.size > AGENT_MAX_FRAME)
		return reject(tunnel, error);
	if (size < sizeof(header) + header.size)
		return want_more(tunnel, error);
	tunnel->data = tunnel->bytes + tunnel->start + sizeof(header);
	tunnel->data_size = header.size;
	tunnel->start += sizeof(header) + header.size;
	return take_frame(tunnel, header.type, error);
}
