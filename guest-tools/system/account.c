#include "account.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* To the kernel, the highest number means "leave it as it is". */
static bool parse_id(const char *text, uint32_t *id)
{
	char *end;
	const unsigned long long number = strtoull(text, &end, 10);

	*id = number;
	return isdigit((unsigned char)*text) && !*end && number < UINT32_MAX;
}

static bool find_user(struct account *account, const char *word)
{
	const bool is_number = parse_id(word, &account->user);
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *entry = NULL;

	while (file && (entry = fgetpwent(file)))
		if (is_number ? entry->pw_uid == account->user : !strcmp(entry->pw_name, word))
			break;
	if (entry) {
		account->user = entry->pw_uid;
		account->group = entry->pw_gid;
		snprintf(account->name, sizeof(account->name), "%s", entry->pw_name);
		if (entry->pw_dir && *entry->pw_dir)
			snprintf(account->home, sizeof(account->home), "%s", entry->pw_dir);
		if (entry->pw_shell && *entry->pw_shell)
			snprintf(account->shell, sizeof(account->shell), "%s", entry->pw_shell);
	} else if (!strcmp(word, "root")) {
		account->user = 0;
	}
	if (file)
		fclose(file);
	return entry || is_number || !strcmp(word, "root");
}

static bool find_group(struct account *account, const char *word)
{
	const struct group *entry = NULL;
	FILE *file;

	if (parse_id(word, &account->group))
		return true;
	file = fopen("/etc/group", "re");
	if (!file)
		return false;
	while ((entry = fgetgrent(file)) && strcmp(entry->gr_name, word) != 0)
		continue;
	if (entry)
		account->group = entry->gr_gid;
	fclose(file);
	return entry;
}

static bool add_group(struct account *account, gid_t group)
{
	gid_t *groups = reallocarray(account->groups, account->group_count + 1, sizeof(*groups));

	if (!groups)
		return false;
	account->groups = groups;
	groups[account->group_count++] = group;
	return true;
}

static bool add_memberships(struct account *account)
{
	FILE *file = *account->name ? fopen("/etc/group", "re") : NULL;
	const struct group *entry;
	bool added = true;

	if (!file)
		return true;
	while (added && (entry = fgetgrent(file)))
		for (char **member = entry->gr_mem; added && *member; member++)
			if (!strcmp(*member, account->name) && entry->gr_gid != account->group)
				added = add_group(account, entry->gr_gid);
	fclose(file);
	return added;
}

static const char *explain(struct account *account, const char *problem, const char *word)
{
	snprintf(account->problem, sizeof(account->problem), "%s '%.64s'", problem, word);
	return account->problem;
}

const char *account_find(struct account *account, const char *spec)
{
	const char *colon = strchrnul(spec, ':');
	char user[LOGIN_NAME_MAX];

	*account = (struct account){ .home = "/", .shell = "/bin/sh" };
	if (snprintf(user, sizeof(user), "%.*s", (int)(colon - spec), spec) >= (int)sizeof(user) ||
	    !find_user(account, user))
		return explain(account, "/etc/passwd has no user", user);
	if (*colon && !find_group(account, colon + 1))
		return explain(account, "/etc/group has no group", colon + 1);
	if (!add_group(account, account->group) || (!*colon && !add_memberships(account)))
		return explain(account, "there is no memory for the groups of", user);
	return NULL;
}

int account_set_environment(const struct account *account, bool replace)
{
	char runtime[32];

	snprintf(runtime, sizeof(runtime), "/run/user/%u", account->user);
	if (access(runtime, F_OK) == 0 && setenv("XDG_RUNTIME_DIR", runtime, replace) < 0)
		return -1;
	if (setenv("HOME", account->home, replace) < 0 || setenv("SHELL", account->shell, replace) < 0)
		return -1;
	if (*account->name)
		return setenv("USER", account->name, replace) < 0 ? -1
		                                                  : setenv("LOGNAME", account->name, replace);
	return replace && (unsetenv("USER") < 0 || unsetenv("LOGNAME") < 0) ? -1 : 0;
}
