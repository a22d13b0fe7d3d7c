#include "confine/privilege.h"

#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

/* The largest stands for "unchanged" in setresuid(2). */
static bool parse_id(const char *text, uint32_t *id)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	*id = number;
	return isdigit((unsigned char)*text) && !*end && number < UINT32_MAX;
}

/* A static program has no name service, so these two read the files. */
static bool find_user(const char *text, struct account *account)
{
	const bool is_number = parse_id(text, &account->user);
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *entry = NULL;

	while (file && (entry = fgetpwent(file)))
		if (is_number ? entry->pw_uid == account->user : !strcmp(entry->pw_name, text))
			break;
	account->group = entry ? entry->pw_gid : account->user;
	if (entry)
		account->user = entry->pw_uid;
	if (file)
		fclose(file);
	return entry || is_number;
}

static bool find_group(const char *text, struct account *account)
{
	const struct group *entry = NULL;
	FILE *file;

	if (parse_id(text, &account->group))
		return true;
	file = fopen("/etc/group", "re");
	while (file && (entry = fgetgrent(file)) && strcmp(entry->gr_name, text) != 0)
		continue;
	if (entry)
		account->group = entry->gr_gid;
	if (file)
		fclose(file);
	return entry;
}

int account_parse(struct account *account, const char *text, struct error *error)
{
	const char *colon = strchrnul(text, ':');
	char user[256];

	snprintf(user, sizeof(user), "%.*s", (int)(colon - text), text);
	if (!find_user(user, account))
		return fail(error, "--user: /etc/passwd has no user '%s'; give one that it has, or a number",
		            user);
	if (*colon && !find_group(colon + 1, account))
		return fail(error, "--user: /etc/group has no group '%s'; give one that it has, or a number",
		            colon + 1);
	if (!account->user)
		return fail(error, "--user is for giving up root; name another user, such as nobody");
	if (geteuid())
		return fail(error, "only root can use --user; leave it out, and the VMs run as you");
	account->given = true;
	return 0;
}

int account_become(const struct account *account, struct error *error)
{
	const uid_t user = account->user;
	const gid_t group = account->group;

	if (!account->given)
		return 0;
	if (setgroups(0, NULL) < 0 || setresgid(group, group, group) < 0 || setresuid(user, user, user) < 0)
		return fail(error, "--user: cannot become %u:%u: %s; in a container, choose ids that it maps",
		            user, group, strerror(errno));
	return capabilities_limit(0, error);
}

int capabilities_limit(uint64_t kept, struct error *error)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3];

	if (syscall(SYS_capget, &header, words) < 0)
		return fail_errno(error, "cannot read the process's capabilities");
	for (size_t i = 0; i < ARRAY_SIZE(words); i++, kept >>= 32) {
		words[i].effective &= kept;
		words[i].permitted &= kept;
		words[i].inheritable = 0;
	}
	return syscall(SYS_capset, &header, words) < 0 ? fail_errno(error, "cannot give up capabilities") : 0;
}
