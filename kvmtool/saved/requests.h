/* The control socket's "save" and "migrate" requests. Unless one fails, it sees that the request is finished.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"

struct connection;
struct vm;

struct saving {
	struct migration *migration; /* NULL unless one is under way */
};

int save_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error);
int migrate_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error);

/* In a child, whose descriptors are closed by now. */
void saving_forget(struct vm *vm);
