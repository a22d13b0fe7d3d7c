#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Written by the image builder: records "KEY=VALUE", each ended by a NUL, of which "cwd" comes last. It is
 * the last file of an initramfs, so it is missing or short if the kernel ran out of room to unpack.
 */
#define SETTINGS_FILE "/etc/hyperfork/command"

int words_add(struct words *words, const char *word)
{
	char **list = reallocarray(words->list, words->count + 2, sizeof(*list));

	if (!list)
		return -1;
	words->list = list;
	list[words->count + 1] = NULL;
	list[words->count] = strdup(word);
	return list[words->count++] ? 0 : -1;
}

static int set_text(char **field, const char *value)
{
	free(*field);
	*field = strdup(value);
	return *field ? 0 : -1;
}

static void set_option(struct settings *settings, const char *name)
{
	settings->command_is_init |= !strcmp(name, "init");
	settings->command_is_default_shell |= !strcmp(name, "default-shell");
	settings->init_starts_agent |= !strcmp(name, "init-starts-agent");
	settings->keeps_resolver |= !strcmp(name, "keep-resolv.conf");
	settings->keeps_host_name_file |= !strcmp(name, "keep-hostname");
	settings->tmp_is_ram |= !strcmp(name, "tmp-in-ram");
}

static int take_record(struct settings *settings, char *record)
{
	char *value = record;
	const char *key = strsep(&value, "=");

	if (!value)
		return 0;
	if (!strcmp(key, "arg"))
		return words_add(&settings->command, value);
	if (!strcmp(key, "env"))
		return words_add(&settings->environment, value);
	if (!strcmp(key, "agent"))
		return words_add(&settings->agent, value);
	if (!strcmp(key, "user"))
		return set_text(&settings->user, value);
	if (!strcmp(key, "cwd"))
		return set_text(&settings->cwd, value);
	if (!strcmp(key, "option"))
		set_option(settings, value);
	return 0;
}

int settings_read(struct settings *settings)
{
	FILE *file = fopen(SETTINGS_FILE, "re");
	char *record = NULL;
	size_t size = 0;
	int result = 0;

	*settings = (struct settings){ 0 };
	if (!file)
		return 0;
	while (result == 0 && getdelim(&record, &size, '\0', file) > 0)
		result = take_record(settings, record);
	free(record);
	fclose(file);
	return result;
}

int settings_set_environment(const struct settings *settings)
{
	for (size_t i = 0; i < settings->environment.count; i++)
		if (putenv(settings->environment.list[i]) != 0)
			return -1;
	return 0;
}
