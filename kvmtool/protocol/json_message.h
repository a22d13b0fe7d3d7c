#pragma once

#include <jansson.h>

/* Takes over `object`, and returns it as a malloc'd MESSAGE_JSON with its header, or NULL. */
void *json_message_encode(json_t *object, size_t *size);
