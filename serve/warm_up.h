/* A request from a file, which is sent to the server before the template is frozen. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct warm_up {
	const char *path;
	char *bytes;
	size_t size;
	bool is_http;
};

/* An HTTP/1 request is mended of what editors do to one. Anything else is left as it is. */
int warm_up_load(struct warm_up *request, const char *path, struct error *error);
