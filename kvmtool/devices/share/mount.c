#include "devices/share/mount.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/util.h"
#include "devices/share/share.h"
#include "protocol/agent_abi.h"

#define TAG_PREFIX "hyperfork-mount-"
#define FORM "give HOST:GUEST[:ro|:overlay], where GUEST starts with /"

enum { GUEST_PATH_SIZE = 256 };

struct mount {
	char host[PATH_MAX], guest[GUEST_PATH_SIZE];
	char tag[SHARE_TAG_MAX + 1];
	const char *mode;
};

static const char *const modes[] = { "rw", "ro", "overlay" };

/* Leaves out what two spellings of a path may differ in. The result is no longer than the path. */
static int tidy_guest_path(char *tidy, char *path, struct error *error)
{
	char *end = tidy;

	for (const char *name; (name = strsep(&path, "/"));) {
		if (!strcmp(name, ".."))
			return fail(error,
			            "--mount cannot have '..' in the guest's path; give the path itself");
		if (*name && strcmp(name, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), name);
	}
	return end > tidy ? 0 : fail(error, "--mount cannot replace the guest's root; use -d DIR for that");
}

/* It is read from the end, since the host's path may have colons. */
static int parse(struct mount *mount, const char *spec, struct error *error)
{
	char *colon, *guest = NULL;

	if (strlen(spec) >= sizeof(mount->host))
		return fail(error, "the value of --mount is over %zu bytes; give a shorter path",
		            sizeof(mount->host) - 1);
	copy_text(mount->host, spec);
	colon = strrchr(mount->host, ':');
	mount->mode = modes[0];
	if (colon && colon[1] != '/') {
		size_t i = 0;

		while (i < ARRAY_SIZE(modes) && strcmp(colon + 1, modes[i]) != 0)
			i++;
		if (i == ARRAY_SIZE(modes))
			return fail(error, "--mount cannot end in '%.64s'; " FORM, colon);
		mount->mode = modes[i];
		*colon = '\0';
	}
	for (char *at = mount->host; (at = strstr(at, ":/")); at++)
		guest = at + 1;
	if (!guest || guest == mount->host + 1)
		return fail(error, "--mount %.200s lacks a path; " FORM, spec);
	guest[-1] = '\0';
	if (strlen(guest) >= sizeof(mount->guest))
		return fail(error, "the guest's path in --mount is over %zu bytes; give a shorter one",
		            sizeof(mount->guest) - 1);
	if (tidy_guest_path(mount->guest, guest, error) < 0)
		return -1;
	snprintf(mount->tag, sizeof(mount->tag), TAG_PREFIX "%08x-%s",
	         XXH32(mount->guest, strlen(mount->guest), 0), mount->mode);
	return 0;
}

/* It is the monitor that keeps the host's files under an overlay from change, not the guest. */
static int add(struct virtio_bus *bus, const struct mount *mount, struct error *error)
{
	return share_add(bus, mount->host, mount->tag, mount->mode != modes[0], error);
}

static void tell_guest(struct virtio_bus *bus, const struct mount *mount)
{
	char escaped[3 * GUEST_PATH_SIZE], *end = escaped;

	for (const unsigned char *byte = (const unsigned char *)mount->guest; *byte; byte++)
		end += sprintf(end, isalnum(*byte) || strchr("/._-", *byte) ? "%c" : "%%%02X", *byte);
	virtio_add_params(bus, MOUNT_PARAMETER "%s:%s:%s", mount->tag, mount->mode, escaped);
}

static int by_guest_path(const void *a, const void *b)
{
	return strcmp(((const struct mount *)a)->guest, ((const struct mount *)b)->guest);
}

/* In this order, a folder is mounted before those inside it. */
static int create_in_order(struct virtio_bus *bus, const struct texts *specs, struct mount *mounts,
                           struct error *error)
{
	for (size_t i = 0; i < specs->count; i++)
		if (parse(&mounts[i], specs->items[i], error) < 0)
			return -1;
	qsort(mounts, specs->count, sizeof(*mounts), by_guest_path);
	for (size_t i = 0; i < specs->count; i++) {
		if (i && !by_guest_path(&mounts[i - 1], &mounts[i]))
			return fail(error, "two --mount flags name %s in the guest; give each its own path",
			            mounts[i].guest);
		if (add(bus, &mounts[i], error) < 0)
			return -1;
		tell_guest(bus, &mounts[i]);
	}
	return 0;
}

int mounts_create(struct virtio_bus *bus, const struct texts *specs, struct error *error)
{
	struct mount *mounts = calloc(specs->count + 1, sizeof(*mounts));
	const int result = mounts ? create_in_order(bus, specs, mounts, error)
	                          : fail_errno(error, "cannot read --mount");

	free(mounts);
	return result;
}

bool mount_has_tag(const char *tag)
{
	return !strncmp(tag, TAG_PREFIX, strlen(TAG_PREFIX));
}

int mounts_grant(struct virtio_bus *bus, const struct texts *specs, const char *tag, const char *old_path,
                 struct error *error)
{
	struct mount mount;

	for (size_t i = 0; i < specs->count; i++) {
		if (parse(&mount, specs->items[i], error) < 0)
			return -1;
		if (!strcmp(mount.tag, tag))
			return add(bus, &mount, error);
	}
	return fail(error,
	            "the saved VM had a mounted folder, which only a flag can give it; "
	            "add --mount %s:GUEST:%s, with the guest's path that it had",
	            old_path, strrchr(tag, '-') + 1);
}

int mounts_check_granted(const struct virtio_bus *bus, const struct texts *specs, struct error *error)
{
	struct mount mount;

	for (size_t i = 0; i < specs->count; i++) {
		if (parse(&mount, specs->items[i], error) < 0)
			return -1;
		if (!share_has_tag(bus, mount.tag))
			return fail(error, "the saved VM has no folder for --mount %.200s; leave that out",
			            specs->items[i]);
	}
	return 0;
}
