/* base64, in JavaScript on the Duktape engine. */
#pragma once

#include <duktape.h>

#define BASE64_SIZE(size) (((size) + 2) / 3 * 4)

/* An engine that has compiled the function. duk_destroy_heap() frees it. */
duk_context *base64_start(void);

/* Writes BASE64_SIZE(size) characters. */
void base64_run(duk_context *engine, const void *data, size_t size, char *text);
