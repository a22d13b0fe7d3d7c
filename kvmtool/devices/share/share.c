#include "devices/share/share.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_9p.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/util.h"
#include "devices/share/hand_over.h"
#include "devices/share/mount.h"
#include "devices/share/saved.h"
#include "devices/virtio/plain.h"

#define DEFAULT_TAG "kvm_9p"

enum { SHOWN_PATH = 256 };

struct share {
	struct virtio virtio;
	struct {
		uint16_t tag_length;
		char tag[SHARE_TAG_MAX + 1];
	} config;
	struct session session;
	char path[SHOWN_PATH]; /* only for messages */

	/* For the worker. The descriptor is its own, since a reset may close the guest's meanwhile. */
	int sync_fd;
	bool syncs_data_only;
};

struct folder {
	char path[PATH_MAX + 2 * SHARE_TAG_MAX];
	const char *tag;
	bool read_only;
};

static struct share *share_of(struct virtio *device)
{
	return container_of(device, struct share, virtio);
}

static int sync_in_worker(struct machine *machine, struct virtio *device, pthread_mutex_t *lock)
{
	struct share *share = share_of(device);
	const int result =
		io_sync(share->syncs_data_only ? fdatasync : fsync, share->sync_fd, lock) < 0 ? -errno : 0;

	(void)machine;
	close(share->sync_fd);
	return result;
}

/* The reply to a request that is left to the worker never reaches the guest. */
static int ask_worker_to_sync(struct session *session, int fd, bool data_only)
{
	struct share *share = container_of(session, struct share, session);
	int result = -EINPROGRESS;

	share->syncs_data_only = data_only;
	if (!share->virtio.worker.has_result && (share->sync_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return session_sync(session, fd, data_only);
	worker_ask(&share->virtio.worker, sync_in_worker, &result);
	return result;
}

static uint32_t serve(struct machine *machine, struct virtio *device, struct chain *chain)
{
	struct session *session = &share_of(device)->session;

	(void)machine;
	session->is_repeat = device->worker.has_result;
	return session_serve(session, &chain->readable, &chain->writable);
}

static void share_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	virtqueue_serve(machine, device, queue, serve);
}

static void share_reset(struct machine *machine, struct virtio *device)
{
	(void)machine;
	session_reset(&share_of(device)->session);
}

static int share_quiesce(struct machine *machine, struct virtio *device, struct error *error)
{
	(void)machine, (void)error;
	session_note_fork(&share_of(device)->session);
	return 0;
}

static void share_inherit(struct virtio *device, struct fd_list *keep)
{
	session_set_checkpoint(&share_of(device)->session, false);
	session_list_descriptors(&share_of(device)->session, keep);
}

static int share_checkpoint(struct virtio *device, struct error *error)
{
	(void)error;
	session_set_checkpoint(&share_of(device)->session, true);
	return 0;
}

static int share_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	(void)machine;
	errno = -session_rewind(&share_of(device)->session);
	return errno ? fail_errno(error, "cannot rewind a shared folder") : 0;
}

static void share_drop_state(struct virtio *device)
{
	session_reset(&share_of(device)->session);
}

static void share_hand_over(struct virtio *device, struct archive *archive)
{
	archive_fields(archive, device, virtio_fields);
	session_hand_over(&share_of(device)->session, archive);
}

bool share_has_tag(const struct virtio_bus *bus, const char *tag)
{
	struct virtio *device;

	for (size_t i = 0; (device = virtio_find(bus, &share_type, i)); i++)
		if (!strcmp(share_of(device)->config.tag, tag))
			return true;
	return false;
}

/* How many there are that --mount did not make. */
static size_t count_unmounted(const struct virtio_bus *bus)
{
	struct virtio *device;
	size_t count = 0;

	for (size_t i = 0; (device = virtio_find(bus, &share_type, i)); i++)
		count += !mount_has_tag(share_of(device)->config.tag);
	return count;
}

static int check_tag(const struct virtio_bus *bus, const char *tag, struct error *error)
{
	if (!*tag || strlen(tag) > SHARE_TAG_MAX)
		return fail(error, "a shared folder's tag cannot have %zu bytes; give one of 1 to %d",
		            strlen(tag), SHARE_TAG_MAX);
	if (share_has_tag(bus, tag))
		return fail(error,
		            "two shared folders have the tag '%s'; give each its own, as in --9p DIR,TAG",
		            tag);
	return 0;
}

/* The state folder has the sockets, logs and disks of other VMs. */
static int identify_home(const struct virtio_bus *bus, struct stat *file, struct error *error)
{
	int home = bus->open_hidden_folder(error), result;

	if (home < 0)
		return -1;
	result = fstat(home, file) < 0 ? fail_errno(error, "cannot examine $HOME/.lkvm") : 0;
	close(home);
	return result;
}

int share_add(struct virtio_bus *bus, const char *path, const char *tag, bool read_only, struct error *error)
{
	struct share *share;
	char whole[PATH_MAX];
	struct stat home;
	int result;

	if (check_tag(bus, tag, error) < 0 || identify_home(bus, &home, error) < 0)
		return -1;
	share = virtio_create(bus, &share_type, sizeof(*share), error);
	if (!share)
		return -1;
	copy_text(share->config.tag, tag);
	copy_text(share->path, realpath(path, whole) ?: path);
	share->config.tag_length = htole16(strlen(tag));
	share->virtio.features = FEATURE(VIRTIO_9P_MOUNT_TAG);
	share->virtio.config = &share->config;
	share->virtio.config_size = sizeof(share->config);
	result = session_open(&share->session, path, read_only, &home);
	share->session.sync = ask_worker_to_sync;
	if (result == -EPERM)
		return fail(error,
		            "%s would give the guest a hold on the host or its VMs; share another folder",
		            path);
	if (result < 0)
		return fail(error, "cannot share %s: %s; name a folder that you can enter", path,
		            strerror(-result));
	return 0;
}

/* The tag in `folder` is its default. */
static int parse(struct folder *folder, const char *spec, struct error *error)
{
	char *rest = folder->path;

	if (strlen(spec) >= sizeof(folder->path))
		return fail(error, "the value of --9p is over %zu bytes; give a shorter path",
		            sizeof(folder->path) - 1);
	copy_text(folder->path, spec);
	strsep(&rest, ",");
	if (rest && strcmp(rest, "ro") != 0)
		folder->tag = strsep(&rest, ",");
	if (rest && strcmp(rest, "ro") != 0)
		return fail(error, "--9p has no option '%s'; give DIR[,TAG][,ro]", rest);
	if (!strcmp(folder->tag, "ro"))
		return fail(error, "'ro' cannot be a tag; give --9p DIR[,TAG][,ro]");
	folder->read_only = rest != NULL;
	return 0;
}

int share_create(struct virtio_bus *bus, const char *spec, struct error *error)
{
	struct folder folder = { .tag = DEFAULT_TAG };

	return parse(&folder, spec, error) < 0
	               ? -1
	               : share_add(bus, folder.path, folder.tag, folder.read_only, error);
}

static int share_create_all(struct virtio_bus *bus, const struct device_options *options, struct error *error)
{
	const struct texts *specs = &device_option(options, "9p")->texts;

	for (unsigned int i = 0; i < specs->count; i++)
		if (share_create(bus, specs->items[i], error) < 0)
			return -1;
	return mounts_create(bus, &device_option(options, "mount")->texts, error);
}

void shares_set_user(const struct virtio_bus *bus, uid_t user, gid_t group)
{
	struct virtio *device;

	for (size_t i = 0; (device = virtio_find(bus, &share_type, i)); i++) {
		share_of(device)->session.user = user;
		share_of(device)->session.group = group;
	}
}

static void share_list_needs(struct virtio *device, struct host_needs *needs)
{
	const struct session *session = &share_of(device)->session;

	needs->folders[needs->folder_count++] = (struct folder_needs){ session->tree.fd, session->read_only };
	needs->writes_folders |= !session->read_only;
}

static void archive_plan(struct archive *archive, char tag[SHARE_TAG_MAX + 1], bool *read_only,
                         char path[SHOWN_PATH])
{
	archive_text(archive, tag, SHARE_TAG_MAX + 1);
	archive_bool(archive, read_only);
	archive_text(archive, path, SHOWN_PATH);
	archive_expect(archive, *tag, "tag");
}

static void share_save_plan(struct virtio *device, struct archive *archive)
{
	struct share *share = share_of(device);

	archive_plan(archive, share->config.tag, &share->session.read_only, share->path);
}

static int add_granted(struct virtio_bus *bus, const char *spec, const char *tag, struct error *error)
{
	struct folder folder = { .tag = tag };

	if (parse(&folder, spec, error) < 0)
		return -1;
	if (strcmp(folder.tag, tag) != 0)
		return fail(
			error,
			"the saved VM's next shared folder has the tag '%s', not '%.64s'; give the --9p flags in their old order",
			tag, folder.tag);
	return share_add(bus, folder.path, tag, folder.read_only, error);
}

static void share_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	char tag[SHARE_TAG_MAX + 1], path[SHOWN_PATH];
	bool read_only = false;
	const size_t next = count_unmounted(bus);
	struct error error;

	archive_plan(archive, tag, &read_only, path);
	if (archive->failed)
		return;
	if (mount_has_tag(tag)) {
		if (mounts_grant(bus, grants_for(grants, "mount"), tag, path, &error) < 0)
			archive_fail(archive, "%s", error.text);
		return;
	}
	if (next >= grants_for(grants, "9p")->count)
		archive_fail(
			archive,
			"the saved VM had a shared folder, which only a flag can give it; add --9p %s,%s%s",
			path, tag, read_only ? ",ro" : "");
	else if (add_granted(bus, grants_for(grants, "9p")->items[next], tag, &error) < 0)
		archive_fail(archive, "%s", error.text);
}

static void share_refuse_unused_grants(const struct virtio_bus *bus, const struct grants *grants,
                                       struct archive *archive)
{
	const struct texts *given = grants_for(grants, "9p");
	const size_t used = count_unmounted(bus);
	struct error error;

	if (given->count > used)
		archive_fail(archive, "the saved VM has no shared folder for --9p %.200s; leave that out",
		             given->items[used]);
	if (mounts_check_granted(bus, grants_for(grants, "mount"), &error) < 0)
		archive_fail(archive, "%s", error.text);
}

static void archive_session(void *whole, struct archive *archive)
{
	struct share *share = whole;

	session_archive(&share->session, share->config.tag, archive);
}

static const struct field share_fields[] = {
	SAVED_AS(share, virtio, 1, virtio_fields),
	SAVED_BY(share, session, 1, archive_session),
	NOT_SAVED(config, path, sync_fd, syncs_data_only),
};

const struct virtio_type share_type = {
	.name = "shared folder",
	.id = VIRTIO_ID_9P,
	.queue_count = 1,
	.flags = { { FLAG_TEXTS, .flag = { 0, "9p", "DIR[,TAG][,ro]", .help = "share a folder; repeatable" },
	             .restore_help = "the next shared folder; repeatable" },
	           { FLAG_TEXTS,
	             .flag = { 0, "mount", "HOST:GUEST[:ro|:overlay]",
	                       .help = "share a folder, and mount it; repeatable" },
	             .restore_help = "a folder that it had mounted; repeatable" } },
	.fields = share_fields,
	.create = share_create_all,
	.list_needs = share_list_needs,
	.notify = share_notify,
	.reset = share_reset,
	.quiesce = share_quiesce,
	.inherit = share_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_quiesce_nothing,
	.checkpoint = share_checkpoint,
	.rewind = share_rewind,
	.drop_state = share_drop_state,
	.hand_over = share_hand_over,
	.save_plan = share_save_plan,
	.load_plan = share_load_plan,
	.refuse_unused_grants = share_refuse_unused_grants,
};
