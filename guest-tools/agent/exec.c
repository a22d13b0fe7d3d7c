#include "order.h"
#include "relay.h"
#include "requests.h"

void serve_exec(const struct client *client, struct frame *request, const struct workplace *place)
{
	struct command command;
	struct order order;

	order_read(&order, client->fd, request, place->default_user);
	order_start(&order, client->fd, &command);
	if (order.detach)
		frame_send_done(client->fd, 0);
	else
		relay(client, &command, request);
	order_free(&order);
}
