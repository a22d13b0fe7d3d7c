/* The guest's runtime for marked functions. Its main takes the place of the program's. */
#include <err.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "marked.h"
#include "virtine.h"

/* A request that fits in this arrives with the call, at no further exit from the VM. */
enum { FIRST_READ = 1 << 16 };

#pragma weak virtine_init

extern const struct virtine__entry __start_virtine_entries[] __attribute__((weak));
extern const struct virtine__entry __stop_virtine_entries[] __attribute__((weak));
const int virtine__is_guest = 1;

/* In here, marked functions call one another directly. */
void virtine__cross(const char *name, unsigned long id, const struct virtine__part *parts,
                    unsigned long count)
{
	(void)id, (void)parts, (void)count;
	errx(EXIT_FAILURE, "%s tried to start a virtine within a virtine", name);
}

const struct virtine_result *virtine_failure(void)
{
	return NULL;
}

static struct virtine__request *receive(void)
{
	static _Alignas(VIRTINE__ALIGNMENT) char first[FIRST_READ];
	const ssize_t got = read(STDIN_FILENO, first, sizeof(first));
	const size_t size = ((struct virtine__request *)first)->size;
	char *whole;

	if (got < (ssize_t)sizeof(struct virtine__request))
		errx(EXIT_FAILURE, "stdin holds no request");
	if ((size_t)got == size)
		return (struct virtine__request *)first;
	whole = aligned_alloc(VIRTINE__ALIGNMENT, size);
	if (!whole || read(STDIN_FILENO, mempcpy(whole, first, got), size - got) != (ssize_t)size - got)
		errx(EXIT_FAILURE, "cannot take a request of %zu bytes", size);
	return (struct virtine__request *)whole;
}

/* The answer is gathered over the request's own parts, each of which lies at or after its place there. */
static void serve(struct virtine__request *request, const struct virtine__entry *entry)
{
	const struct virtine__layout *layouts = (struct virtine__layout *)(request + 1);
	char *const answer = (char *)(layouts + request->count), *end = answer;
	void *parts[request->count + 1];

	for (size_t i = 0; i < request->count; i++)
		parts[i] = layouts[i].offset ? (char *)request + layouts[i].offset : NULL;
	entry->call(parts);
	for (size_t i = 0; i < request->count; i++)
		if (layouts[i].comes_back && parts[i])
			end = (char *)memmove(end, parts[i], layouts[i].size) + layouts[i].size;
	if (__fpending(stdout))
		fflush(stdout);
	virtine_return(answer, end - answer);
}

int __wrap_main(void)
{
	struct virtine__request *request;

	if (virtine_init)
		virtine_init();
	fflush(stdout);
	request = receive();
	for (const struct virtine__entry *entry = __start_virtine_entries; entry < __stop_virtine_entries;
	     entry++)
		if (entry->id == request->id)
			serve(request, entry);
	errx(EXIT_FAILURE, "the guest lacks the function");
}
