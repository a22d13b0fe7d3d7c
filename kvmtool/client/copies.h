/* Asking a VM for clones or a template. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * Takes over `request`, and sends it with `name` added unless that is NULL. Returns the reply, whose names
 * have been checked, or NULL. If the source ends before it answers, the copies with that name are ended too.
 */
json_t *copies_ask(int home, const char *source, const char *name, json_t *request, struct error *error);
