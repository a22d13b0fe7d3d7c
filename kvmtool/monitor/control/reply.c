#include "monitor/control/reply.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "protocol/json_message.h"

void reply_json(struct monitor *monitor, struct connection *connection, json_t *object)
{
	size_t size;
	void *reply = json_message_encode(object, &size);

	connection_finish(monitor, connection, reply, size);
	free(reply);
}

void reply_json_now(int socket, json_t *object)
{
	size_t size;
	void *reply = json_message_encode(object, &size);

	if (reply)
		PERSIST(send(socket, reply, size, MSG_NOSIGNAL));
	free(reply);
}

/* The text is not UTF-8 if a long one was cut in the middle of a character. */
json_t *reply_describe_error(const struct error *error)
{
	json_t *reply = json_pack("{ss}", "error", error->text);

	return reply ? reply : json_pack("{ss}", "error", "the request is not valid");
}
