#include "names.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cover.h"
#include "parameters.h"

#define BLANKS " \t\r\n"

static bool line_lists(char *line, const char *name)
{
	char *rest, *word;

	line[strcspn(line, "#")] = '\0';
	/* A name with only an IPv6 address is of no use to a program that asks for IPv4. */
	word = strtok_r(line, BLANKS, &rest);
	if (!word || strchr(word, ':'))
		return false;
	while ((word = strtok_r(NULL, BLANKS, &rest)) && strcasecmp(word, name) != 0)
		continue;
	return word;
}

static bool is_listed(const char *name)
{
	FILE *file = fopen(HOSTS_FILE, "re");
	bool found = false;
	char *line = NULL;
	size_t size = 0;

	if (!file)
		return false;
	while (!found && getline(&line, &size, file) > 0)
		found = line_lists(line, name);
	free(line);
	fclose(file);
	return found;
}

/* No stdio here, since this is on the way to a clone's first answer. */
static int write_file(const char *path, int flags, const char *start, const char *name)
{
	char text[HOST_NAME_MAX + 64];
	const ssize_t size = stpcpy(stpcpy(stpcpy(text, start), name), "\n") - text;
	int fd = cover_open(path, flags), result;

	if (fd < 0)
		return -1;
	/* Truncating first would give up a page that a full file system would not give back. */
	result = write(fd, text, size) == size && (flags & O_APPEND || ftruncate(fd, size) == 0) ? 0 : -1;
	close(fd);
	return result;
}

/* The last line may have no end. */
int names_add_host(const char *name)
{
	return write_file(HOSTS_FILE, O_APPEND, "\n127.0.0.1 ", name);
}

int names_complete_hosts(void)
{
	char name[HOST_NAME_MAX + 1];

	if (gethostname(name, sizeof(name)) < 0)
		return -1;
	if (!is_listed("localhost") &&
	    write_file(HOSTS_FILE, O_APPEND, "\n127.0.0.1 localhost\n::1 ", "localhost") < 0)
		return -1;
	return is_listed(name) ? 0 : names_add_host(name);
}

int names_write_host_name(void)
{
	char name[HOST_NAME_MAX + 1], text[HOST_NAME_MAX + 2] = "";
	int fd = open(HOST_NAME_FILE, O_RDONLY | O_CLOEXEC);
	const char *rest;

	if (fd < 0)
		return errno == ENOENT ? 0 : -1;
	(void)!read(fd, text, sizeof(text) - 1);
	close(fd);
	if (gethostname(name, sizeof(name)) < 0)
		return -1;
	rest = after_prefix(text, name);
	return rest && !strcmp(rest, "\n") ? 0 : write_file(HOST_NAME_FILE, 0, "", name);
}
