#include "protocol/json_message.h"

#include <stdlib.h>
#include <string.h>

#include "protocol/control.h"

void *json_message_encode(json_t *object, size_t *size)
{
	char *text = json_dumps(object, JSON_COMPACT);
	struct message_header header = { MESSAGE_JSON, text ? strlen(text) : 0 };
	char *message = text ? malloc(sizeof(header) + header.size) : NULL;

	*size = sizeof(header) + header.size;
	if (message)
		memcpy(mempcpy(message, &header, sizeof(header)), text, header.size);
	free(text);
	json_decref(object);
	return message;
}
