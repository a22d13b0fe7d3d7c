#include "base64_js.h"

#include <string.h>

static const char script[] =
	"function base64(bytes) {\n"
	"  var digits = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/', groups = [];\n"
	"  for (var i = 0; i < bytes.length; i += 3) {\n"
	"    var left = bytes.length - i, word = bytes[i] << 16 | bytes[i + 1] << 8 | bytes[i + 2];\n"
	"    groups.push(digits[word >> 18] + digits[word >> 12 & 63] +\n"
	"                (left > 1 ? digits[word >> 6 & 63] : '=') + (left > 2 ? digits[word & 63] : '='));\n"
	"  }\n"
	"  return groups.join('');\n"
	"}\n";

duk_context *base64_start(void)
{
	duk_context *engine = duk_create_heap_default();

	duk_eval_string_noresult(engine, script);
	return engine;
}

void base64_run(duk_context *engine, const void *data, size_t size, char *text)
{
	duk_get_global_string(engine, "base64");
	memcpy(duk_push_fixed_buffer(engine, size), data, size);
	duk_call(engine, 1);
	memcpy(text, duk_require_string(engine, -1), BASE64_SIZE(size));
	duk_pop(engine);
}
