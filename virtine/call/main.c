/* lkvm-call: runs a static program as a virtine. See docs/reference/virtines.md. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "base/diag.h"
#include "base/options.h"
#include "base/util.h"
#include "virtine.h"

/* The first and the third are as timeout(1) and the shell have them. */
enum {
	EXIT_TIMEOUT = 124,
	EXIT_DENIED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_MEMORY = EXIT_SIGNAL_BASE + SIGKILL
};
enum { STREAMS = 3, MOST_FOLDERS = 29, MOST_MIB = 32768 };

struct settings {
	struct virtine_options options;
	struct virtine_grant grants[MOST_FOLDERS + STREAMS];
	struct texts environment;
	bool by_lines;
};

static void grant(struct settings *settings, struct virtine_grant grant)
{
	settings->grants[settings->options.policy.count++] = grant;
}

static void grant_folders(struct settings *settings, const struct texts *folders, unsigned int access)
{
	for (unsigned int i = 0; i < folders->count; i++)
		grant(settings, (struct virtine_grant){
					.kind = VIRTINE_FOLDER, .flags = access, .name = folders->items[i] });
}

static void parse(struct settings *settings, int argc, char **argv)
{
	struct virtine_options *options = &settings->options;
	struct texts readable = { 0 }, writable = { 0 };
	const char *timeout = NULL;
	bool is_lenient = false;
	long mib = 0;
	const struct flag flags[] = {
		{ 0, "lines", NULL, "start it once, and make each line of stdin one call",
		  .on = &settings->by_lines },
		{ 0, "timeout", "SECONDS", "end a call that runs longer", .text = &timeout },
		{ 'm', "mem", "MiB", "memory for the program, its heap and its stack; default 256", 1,
		  MOST_MIB, .integer = &mib },
		{ 0, "allow-read", "DIR", "let it read the files under a folder", .texts = &readable },
		{ 0, "allow-write", "DIR", "let it read, write, make and remove them", .texts = &writable },
		{ 0, "lenient", NULL, "have a denied system call fail, and let the program go on",
		  .on = &is_lenient },
		{ 'e', "env", "NAME=VALUE", "add to its environment, which starts empty",
		  .texts = &settings->environment },
		{ 0, "dev", "PATH", "the KVM device", .text = &options->kvm },
		{ 0 },
	};
	const struct syntax syntax = { "call", "[FLAGS] PROGRAM [ARGS]", flags, NULL };

	options->arguments = (const char *const *)options_parse_leading(&syntax, argc, argv);
	if (!*options->arguments)
		usage_error(&syntax, "name a static program to run");
	if (readable.count + writable.count > MOST_FOLDERS)
		usage_error(&syntax, "at most %d folders can be allowed", MOST_FOLDERS);
	if (settings->environment.count == TEXTS_MAX)
		usage_error(&syntax, "--env can be given at most %d times", TEXTS_MAX - 1);
	for (const char *const *variable = settings->environment.items; *variable; variable++)
		if (!strchr(*variable, '='))
			usage_error(&syntax, "--env takes NAME=VALUE, not '%s'", *variable);
	options->environment = settings->environment.items;
	options->directory = get_current_dir_name();
	options->policy.grants = settings->grants;
	options->memory = mib * MIB;
	options->timeout_ns = timeout ? options_seconds(&syntax, "timeout", timeout) : 0;
	options->flags =
		(is_lenient ? VIRTINE_LENIENT : 0) | (settings->by_lines ? 0 : VIRTINE_SNAPSHOT_AT_ENTRY);
	grant_folders(settings, &writable, VIRTINE_READ | VIRTINE_WRITE);
	grant_folders(settings, &readable, VIRTINE_READ);
	for (int fd = 0; fd < STREAMS && !settings->by_lines; fd++)
		grant(settings, (struct virtine_grant){ .kind = VIRTINE_DESCRIPTOR,
		                                        .flags = fd ? VIRTINE_WRITE : VIRTINE_READ,
		                                        .host_fd = fd,
		                                        .guest_fd = fd });
}

/* As a shell would find it, though the library itself does not ask that it be executable. */
static const char *find_program(const char *name)
{
	char *folders = strdupa(getenv("PATH") ?: ""), *path;

	for (char *folder; !strchr(name, '/') && (folder = strsep(&folders, ":"));) {
		if (asprintf(&path, "%s/%s", *folder ? folder : ".", name) < 0)
			die(EXIT_FATAL, "there is no memory");
		if (access(path, X_OK) == 0)
			return path;
		free(path);
	}
	return name;
}

static int status_of(const struct virtine_result *result)
{
	switch (result->error) {
	case VIRTINE_OK:
		return result->status;
	case VIRTINE_FAULT:
		return EXIT_SIGNAL_BASE + (result->signal ?: SIGSEGV);
	case VIRTINE_DENIED:
		return EXIT_DENIED;
	case VIRTINE_TIMEOUT:
		return EXIT_TIMEOUT;
	case VIRTINE_MEMORY_LIMIT:
		return EXIT_MEMORY;
	case VIRTINE_UNSUPPORTED:
	case VIRTINE_BAD_PROGRAM:
		return EXIT_CANNOT_RUN;
	default:
		return EXIT_FATAL;
	}
}

static void pass_on(struct virtine_bytes bytes, FILE *to)
{
	if (bytes.size && (fwrite(bytes.data, 1, bytes.size, to) != bytes.size || fflush(to) != 0))
		die(EXIT_FATAL, "cannot write the program's output: %s", strerror(errno));
}

/* Prints what there is to print, releases the result, and returns the exit status for it. */
static int conclude(struct virtine_result *result, const char *subject)
{
	static const char *const remedies[VIRTINE_INTERRUPTED + 1] = {
		[VIRTINE_DENIED] = "; see --allow-read, --allow-write and --lenient",
		[VIRTINE_MEMORY_LIMIT] = "; see --mem",
	};
	const int status = status_of(result);

	pass_on(result->output, stdout);
	pass_on(result->errors, stderr);
	if (result->error && result->signal != SIGPIPE)
		diag(DIAG_ERROR, DIAG_ERROR, "%s: %s%s", subject, result->message,
		     remedies[result->error] ?: "");
	virtine_release(result);
	return status;
}

/* A line that fails does not stop the others. The status is that of the last one that did. */
static int call_for_each_line(struct virtine *virtine)
{
	struct virtine_result result;
	char *line = NULL, subject[32];
	size_t room = 0, number = 0;
	int status = 0;

	for (ssize_t size; (size = getline(&line, &room, stdin)) >= 0;) {
		virtine_call(virtine, line, size, NULL, &result);
		snprintf(subject, sizeof(subject), "line %zu", ++number);
		status = conclude(&result, subject) ?: status;
	}
	if (!feof(stdin))
		die(EXIT_FATAL, "cannot read line %zu of stdin: %s", number + 1, strerror(errno));
	free(line);
	return status;
}

int main(int argc, char **argv)
{
	static struct settings settings;
	struct virtine_result result;
	struct virtine *virtine;
	const char *name;
	int status;

	parse(&settings, argc, argv);
	name = *settings.options.arguments;
	virtine = virtine_open(find_program(name), &settings.options, &result);
	status = conclude(&result, name);
	if (!virtine)
		return status;
	if (settings.by_lines)
		return call_for_each_line(virtine);
	virtine_call(virtine, NULL, 0, NULL, &result);
	return conclude(&result, name);
}
