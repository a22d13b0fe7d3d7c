/*
 * Prints each argument in base64. Each call gets a JavaScript engine that has started, and never frees it.
 *
 *   virtine-cc -O2 duktape.c base64_js.c /usr/share/duktape/duktape.c -lm -o duktape
 */
#include <stdio.h>
#include <string.h>
#include <virtine.h>

#include "base64_js.h"

static duk_context *engine;

void virtine_init(void)
{
	engine = base64_start();
}

VIRTINE static void base64(size_t size, const char data[size], char text[BASE64_SIZE(size)])
{
	base64_run(engine, data, size, text);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const size_t size = strlen(argv[i]);
		char text[BASE64_SIZE(size) + 1];

		memset(text, 0, sizeof(text));
		base64(size, argv[i], text);
		if (virtine_failure())
			return 1;
		puts(text);
	}
	return 0;
}
