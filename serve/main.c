/* lkvm-serve: gives each connection to a clean clone of a server. See docs/reference/serve.md. */
#include <signal.h>
#include <sys/resource.h>

#include "memory.h"
#include "service.h"

/* A clone takes four, and two boots' clones overlap during a swap. */
enum { FILES_PER_CLONE = 8, FILES_SPARE = 64 };

static void raise_file_limit(const struct settings *settings)
{
	const rlim_t needed = FILES_PER_CLONE * settings->concurrency + settings->queue + FILES_SPARE;
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	if (limit.rlim_max < needed)
		die(EXIT_FATAL,
		    "this needs %lu open files and may have %lu; lower --queue or --concurrency, or raise ulimit -n",
		    needed, limit.rlim_max);
}

int main(int argc, char **argv)
{
	struct service service = { 0 };

	settings_parse(&service.settings, argc, argv);
	raise_file_limit(&service.settings);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_IGN);
	return service_run(&service);
}
