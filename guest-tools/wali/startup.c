#include "startup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "binary.h"
#include "fail.h"
#include "memory.h"

static const char environment_path[] = "/dev/wali-environment";

static char **arguments;
static long argument_count;
static struct bytes environment;
static __thread bool is_environment_offered;

static void add_variable(const char *entry)
{
	put_bytes(&environment, entry, strlen(entry));
	PUT(&environment, '\n');
}

static void read_environment(const char *path)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	FILE *file = fopen(path, "re");
	size_t capacity = 0;
	char *line = NULL;
	ssize_t size;

	for (int number = 1; file && (size = getline(&line, &capacity, file)) >= 0; number++) {
		char *entry = line + (strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0);

		if (memchr(line, '\0', size))
			fail(STATUS_USAGE, "%s is not text in UTF-8", path);
		while (size && (line[size - 1] == '\n' || line[size - 1] == '\r'))
			line[--size] = '\0';
		entry += strspn(entry, " \t");
		if (!*entry || *entry == '#')
			continue;
		if (*entry == '=' || entry[strcspn(entry, "= \t")] != '=')
			fail(STATUS_USAGE, "%s:%d: expected NAME=VALUE", path, number);
		add_variable(entry);
	}
	if (!file || ferror(file))
		fail(STATUS_USAGE, "cannot read %s: %m", path);
	free(line);
	fclose(file);
}

void startup_prepare(char **given, const char *environment_file)
{
	for (arguments = given; arguments[argument_count];)
		argument_count++;
	if (environment_file)
		read_environment(environment_file);
	/* The file has a variable on each line, so the rest of such a value would become another variable. */
	for (char **entry = environ; !environment_file && *entry; entry++)
		if (**entry != '=' && strchr(*entry, '=') && !strchr(*entry, '\n'))
			add_variable(*entry);
}

bool startup_names_environment(long path)
{
	char given[sizeof(environment_path)];

	return is_environment_offered && path &&
	       memory_read(given, path - (long)memory_base(), sizeof(given)) == 0 &&
	       memcmp(given, environment_path, sizeof(given)) == 0;
}

long startup_open_environment(void)
{
	int file = memfd_create("environment", MFD_CLOEXEC);

	is_environment_offered = false;
	if (file < 0 || pwrite(file, environment.data, environment.size, 0) != (ssize_t)environment.size)
		fail(STATUS_CANNOT_RUN, "cannot pass the environment on: %m");
	return file;
}

long call_get_argc(long *a)
{
	(void)a;
	return argument_count;
}

long call_get_argv_len(long *a)
{
	return a[0] < argument_count ? (long)strlen(arguments[a[0]]) : -EINVAL;
}

long call_copy_argv(long *a)
{
	return a[1] < argument_count ? memory_write(a[0], arguments[a[1]], strlen(arguments[a[1]]) + 1)
	                             : -EINVAL;
}

/* Returns whether there is a file. */
long call_get_init_envfile(long *a)
{
	if (!environment.size || a[1] < (long)sizeof(environment_path))
		return false;
	is_environment_offered = true;
	return memory_write(a[0], environment_path, sizeof(environment_path)) ?: true;
}
