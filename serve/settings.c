#include "settings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/diag.h"
#include "base/installed.h"
#include "base/util.h"
#include "family/home.h"
#include "launch/run_flags.h"
#include "memory.h"

enum { CONCURRENCY_MAX = 1024, QUEUE_MAX = 65536, PRIVATE_MAX_MIB = 1 << 20 };

struct words {
	char **items;
	int count;
};

static struct words words_create(int room)
{
	struct words words = { allocate((room + 2) * sizeof(char *)), 1 };

	words.items[0] = "serve";
	return words;
}

/* Returns how many words the flag takes up, or 0 if it is not in the table. */
static int own_words(const struct flag *flag, const char *word)
{
	size_t size = strcspn(word, "=");

	if (!strcmp(word, "-h") || !strcmp(word, "--help"))
		return 1;
	for (; flag->name && !strncmp(word, "--", 2); flag++)
		if (size == 2 + strlen(flag->name) && !strncmp(word + 2, flag->name, size - 2))
			return word[size] ? 1 : 2;
	return 0;
}

static void sort_words(const struct flag *flags, char **argv, struct words *own, struct words *others)
{
	for (int left = 0; *argv; argv++) {
		if (!left)
			left = own_words(flags, *argv);
		if (left) {
			own->items[own->count++] = *argv;
			left--;
		} else {
			others->items[others->count++] = *argv;
		}
	}
}

static bool is_written_image(const char *disk)
{
	char copy[PATH_MAX], *rest = copy;
	struct stat file;

	copy_text(copy, disk);
	if (stat(strsep(&rest, ","), &file) < 0 || S_ISDIR(file.st_mode))
		return false;
	for (const char *option; (option = strsep(&rest, ","));)
		if (!strcmp(option, "ro") || !strcmp(option, "cow"))
			return false;
	return true;
}

/* A writer would lock the next boot out of the image, and change what that boot finds. */
static void protect_image(const char *disk, struct words *words)
{
	for (char **word = words->items; *word; word++) {
		if (strchr(*word, '\0') == strchr(disk, '\0') && is_written_image(disk)) {
			char *longer = allocate(strlen(*word) + sizeof(",cow"));

			sprintf(longer, "%s,cow", *word);
			*word = longer;
		}
	}
}

static void take_run_flags(struct settings *settings, const struct syntax *syntax, struct words *words)
{
	const struct texts *disks;
	struct run_settings run;

	run_flags_parse(&run, words->count, words->items);
	if (run.boot.daemon)
		usage_error(syntax, "serve stays in the foreground; leave out --daemon");
	if (device_option(&run.devices, "no-vsock")->on)
		usage_error(syntax, "connections reach the guest by vsock; leave out --no-vsock");
	if (run.given.guest_fork)
		usage_error(syntax,
		            "a guest's own clone would outlive its connection; leave out --guest-fork");
	if (run.timeout_ns)
		usage_error(syntax, "--timeout would end a clone in any connection; use --time-limit");
	if (run.owner >= 0)
		usage_error(syntax, "serve owns its VMs; leave out --owner-fd");
	if (run.boot.name)
		usage_error(syntax, "write --name in full");
	if (run.max_clones <= settings->concurrency)
		usage_error(syntax,
		            "--max-clones must be above --concurrency, since the template counts too");
	disks = &device_option(&run.devices, "disk")->texts;
	for (unsigned int i = 0; i < disks->count; i++)
		protect_image(disks->items[i], words);
	settings->run_flags = words->items + 1;
	settings->run_flag_count = words->count - 1;
}

static void check_and_load(struct settings *settings, const struct syntax *syntax, const struct texts *files)
{
	struct error error;

	if (!settings->listen || !settings->guest_port)
		usage_error(syntax, "give both --listen ADDRESS and --guest-port PORT");
	if (!*settings->prefix || strlen(settings->prefix) > PREFIX_MAX_BYTES)
		usage_error(syntax, "--name takes 1 to %d bytes", PREFIX_MAX_BYTES);
	if (name_check(settings->prefix, &error) < 0 || installed_path("lkvm", settings->lkvm, &error) < 0)
		die_of(&error);
	for (unsigned int i = 0; i < files->count; i++)
		if (warm_up_load(&settings->warm_ups[i], files->items[i], &error) < 0)
			die_of(&error);
	settings->warm_up_count = files->count;
}

void settings_parse(struct settings *settings, int argc, char **argv)
{
	const char *time_limit = "30", *ready_timeout = "60";
	struct texts files = { 0 };
	const struct flag flags[] = {
		{ 0, "listen", "ADDRESS", "HOST:PORT, or a PORT on 127.0.0.1", .text = &settings->listen },
		{ 0, "guest-port", "PORT", "the TCP port that the guest's server listens on", 1, UINT16_MAX,
		  .integer = &settings->guest_port },
		{ 0, "warm-up", "FILE", "a request to send before the template is frozen; repeatable",
		  .texts = &files },
		{ 0, "concurrency", "N", "clones, and so connections served at once (default 8)", 1,
		  CONCURRENCY_MAX, .integer = &settings->concurrency },
		{ 0, "queue", "N", "connections that may wait for a clone (default 128)", 0, QUEUE_MAX,
		  .integer = &settings->queue },
		{ 0, "time-limit", "SECONDS", "how long a connection may wait, and then last (default 30)",
		  .text = &time_limit },
		{ 0, "max-private", "MIB", "replace a clone whose own memory passes this (default 128)", 1,
		  PRIVATE_MAX_MIB, .integer = &settings->max_private_mib },
		{ 0, "ready-timeout", "SECONDS", "how long a boot, or a clone's hooks, may take (default 60)",
		  .text = &ready_timeout },
		{ 0, "metrics", "ADDRESS", "serve Prometheus metrics there", .text = &settings->metrics },
		{ 0, "name", "NAME", "how the VMs' names begin (default serve)", .text = &settings->prefix },
		{ 0 },
	};
	const struct syntax syntax = { "serve", "--listen ADDRESS --guest-port PORT [FLAGS] [FLAGS OF RUN]",
		                       flags, NULL };
	struct words own = words_create(argc), others = words_create(argc);

	*settings = (struct settings){
		.prefix = "serve", .concurrency = 8, .queue = 128, .max_private_mib = 128
	};
	others.items[others.count++] = "--no-guest-fork";
	sort_words(flags, argv + 1, &own, &others);
	options_parse(&syntax, own.count, own.items);
	free(own.items);
	settings->time_limit_ns = options_seconds(&syntax, "time-limit", time_limit);
	settings->ready_timeout_ns = options_seconds(&syntax, "ready-timeout", ready_timeout);
	take_run_flags(settings, &syntax, &others);
	check_and_load(settings, &syntax, &files);
}
