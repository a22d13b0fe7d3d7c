#include "linux/policy.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "linux/files.h"

bool path_step(char path[PATH_MAX], const char *part, size_t size)
{
	const size_t used = strlen(path);

	if (!size || (size == 1 && *part == '.'))
		return true;
	if (size == 2 && !memcmp(part, "..", 2)) {
		if (used)
			*strrchr(path, '/') = '\0';
		return true;
	}
	if (used + size + 2 > PATH_MAX)
		return false;
	path[used] = '/';
	*(char *)mempcpy(path + used + 1, part, size) = '\0';
	return true;
}

bool path_join(char path[PATH_MAX], const char *more)
{
	if (*more == '/')
		*path = '\0';
	for (size_t size; *more; more += size + (more[size] == '/')) {
		size = strcspn(more, "/");
		if (!path_step(path, more, size))
			return false;
	}
	return true;
}

const char *path_under(const char *path, const char *folder)
{
	const size_t size = strlen(folder);

	if (strncmp(path, folder, size) != 0 || (path[size] && path[size] != '/'))
		return NULL;
	return path + size + (path[size] == '/');
}

static int prepare_folder(struct grant *grant, const char *name, const char *directory, struct error *error)
{
	char path[PATH_MAX] = "";

	grant->folder = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (grant->folder < 0)
		return fail_errno(error, "cannot grant the folder %s", name);
	if (!path_join(path, directory) || !path_join(path, name))
		return fail(error, "the path of the folder %s is too long", name);
	grant->given.name = strdup(path);
	return grant->given.name ? 0 : fail_errno(error, "cannot copy a grant");
}

static int prepare(struct grant *grant, const struct virtine_grant *given, const char *directory,
                   struct error *error)
{
	if (given->flags & ~(VIRTINE_READ | VIRTINE_WRITE | VIRTINE_ONCE))
		return fail(error, "a grant has unknown flags, %#x", given->flags);
	if (given->kind != VIRTINE_FUNCTION && !(given->flags & (VIRTINE_READ | VIRTINE_WRITE)))
		return fail(error, "a grant of a folder or a descriptor needs VIRTINE_READ or VIRTINE_WRITE");
	if (given->kind == VIRTINE_FUNCTION && given->name && given->function) {
		grant->given.name = strdup(given->name);
		return grant->given.name ? 0 : fail_errno(error, "cannot copy a grant");
	}
	if (given->kind == VIRTINE_FOLDER && given->name)
		return prepare_folder(grant, given->name, directory, error);
	if (given->kind != VIRTINE_DESCRIPTOR)
		return fail(error, "a grant lacks its kind, its name or its function");
	if (given->guest_fd < 0 || given->guest_fd >= FILES_MAX)
		return fail(error, "a guest's descriptors are 0 to %d, not %d", FILES_MAX - 1,
		            given->guest_fd);
	if (fcntl(given->host_fd, F_GETFD) < 0)
		return fail_errno(error, "cannot grant descriptor %d", given->host_fd);
	return 0;
}

int policy_prepare(struct policy *policy, const struct virtine_policy *given, const char *directory,
                   unsigned int first_bit, struct error *error)
{
	if (!given->count)
		return 0;
	if (given->count > POLICY_GRANTS)
		return fail(error, "a policy has at most %d grants, not %zu", POLICY_GRANTS, given->count);
	policy->grants = calloc(given->count, sizeof(*policy->grants));
	if (!policy->grants)
		return fail_errno(error, "cannot copy the policy");
	for (size_t i = 0; i < given->count; i++) {
		struct grant *grant = &policy->grants[policy->count++];

		*grant = (struct grant){ given->grants[i], -1, UINT64_C(1) << (first_bit + i) };
		grant->given.name = NULL;
		if (prepare(grant, &given->grants[i], directory, error) < 0)
			return -1;
	}
	return 0;
}

void policy_destroy(struct policy *policy)
{
	if (!policy->grants)
		return;
	for (size_t i = 0; i < policy->count; i++) {
		free((char *)policy->grants[i].given.name);
		fd_close(&policy->grants[i].folder);
	}
	free(policy->grants);
	*policy = (struct policy){ 0 };
}

bool grant_is_spent(const struct grant *grant, uint64_t used)
{
	return grant->given.flags & VIRTINE_ONCE && used & grant->bit;
}

bool grant_use(const struct grant *grant, uint64_t *used)
{
	if (grant_is_spent(grant, *used))
		return false;
	*used |= grant->bit;
	return true;
}
