#include "exchange.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "client/tunnel.h"
#include "memory.h"

/* A guest that is still booting may lose a call. */
#define GREETING_NS (2 * NS_PER_SECOND)

enum { QUIET_MS = 250, GO_ON = -1 };

struct talk {
	struct exchange *exchange;
	const struct warm_up *request;
	size_t sent;
	bool shut;
	struct tunnel tunnel;
};

static void keep_answer(struct exchange *exchange, const struct tunnel *tunnel)
{
	size_t size = MIN(tunnel->data_size, sizeof(exchange->answer) - 1 - exchange->answer_size);

	memcpy(exchange->answer + exchange->answer_size, tunnel->data, size);
	exchange->answer_size += size;
	exchange->answer[exchange->answer_size] = '\0';
}

static void shut(struct talk *talk)
{
	shutdown(talk->tunnel.fd, SHUT_WR);
	talk->shut = true;
}

static int take_news(struct talk *talk, struct error *error)
{
	struct tunnel *tunnel = &talk->tunnel;

	for (;;) {
		switch (tunnel_next(tunnel, error)) {
		case TUNNEL_NOTHING:
			return GO_ON;
		case TUNNEL_READY:
			send(tunnel->fd, "", 1, MSG_NOSIGNAL);
			break;
		case TUNNEL_DATA:
			keep_answer(talk->exchange, tunnel);
			if (!talk->request->size)
				return EXCHANGE_OVER;
			break;
		case TUNNEL_SHUT:
			shut(talk);
			break;
		case TUNNEL_DONE:
			return EXCHANGE_OVER;
		case TUNNEL_REFUSED:
			if (!tunnel->ready)
				return EXCHANGE_FAILED;
			return error->code == ECONNREFUSED ? EXCHANGE_NO_SERVER : EXCHANGE_OVER;
		case TUNNEL_BROKEN:
			return EXCHANGE_NO_AGENT;
		}
	}
}

static void send_more(struct talk *talk)
{
	const struct warm_up *request = talk->request;
	ssize_t size =
		send(talk->tunnel.fd, request->bytes + talk->sent, request->size - talk->sent, MSG_NOSIGNAL);

	if (size >= 0)
		talk->sent += size;
	else if (errno != EAGAIN)
		shut(talk);
}

/*
 * Closing our side is what ends a kept-alive connection. Many HTTP servers take that to cancel the request,
 * so with them it waits until the answer has come and gone quiet.
 */
static int take_turn(struct talk *talk, int64_t deadline, struct error *error)
{
	const bool open = talk->tunnel.ready && !talk->shut,
		   sending = open && talk->sent < talk->request->size;
	struct pollfd watch = { talk->tunnel.fd, sending ? POLLIN | POLLOUT : POLLIN, 0 };

	if (now_ns() >= deadline)
		return talk->tunnel.ready ? EXCHANGE_STALLED : EXCHANGE_NO_AGENT;
	if (open && !sending && !talk->request->is_http)
		shut(talk);
	if (poll(&watch, 1, QUIET_MS) == 0 && open && !sending && talk->exchange->answer_size)
		shut(talk);
	if (watch.revents & POLLOUT)
		send_more(talk);
	if (watch.revents & ~POLLOUT)
		tunnel_fill(&talk->tunnel);
	return take_news(talk, error);
}

enum exchange_end exchange_run(struct exchange *exchange, const struct warm_up *request, struct error *error)
{
	const int64_t greeting_deadline = MIN(exchange->deadline, now_ns() + GREETING_NS);
	struct talk *talk = allocate(sizeof(*talk));
	int end = EXCHANGE_NO_AGENT;

	talk->exchange = exchange;
	talk->request = request;
	exchange->answer_size = 0;
	*exchange->answer = '\0';
	if (tunnel_open(&talk->tunnel, exchange->home, exchange->name, exchange->port, error) == 0) {
		do
			end = take_turn(talk, talk->tunnel.greeted ? exchange->deadline : greeting_deadline,
			                error);
		while (end == GO_ON);
		close(talk->tunnel.fd);
	}
	free(talk);
	return end;
}
