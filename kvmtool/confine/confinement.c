#include "confine/confinement.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "core/arch.h"
#include "storage/scratch.h"
#include "storage/store.h"

/* Without --user, root's VMs keep what lets them use root's files and limits, and lose the rest. */
#define VM_CAPABILITIES                                                                                      \
	(1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_FSETID | 1 << CAP_SYS_RESOURCE)

/* A VM inherits the keeper's ruleset too, so it has only what both allow. */
static int grant(const struct confinement *confinement, int folder, const char *path, uint64_t rights,
                 struct error *error)
{
	if (ruleset_grant(&confinement->keeper, folder, path, rights, error) < 0)
		return -1;
	return ruleset_grant(&confinement->vm, folder, path, rights, error);
}

static int grant_shares(struct confinement *confinement, const struct host_needs *devices,
                        struct error *error)
{
	confinement->needs.changes_files = devices->writes_folders;
	for (size_t i = 0; i < devices->folder_count; i++)
		if (grant(confinement, devices->folders[i].fd, "",
		          devices->folders[i].read_only ? RIGHTS_READ : RIGHTS_CHANGE_TREE, error) < 0)
			return -1;
	return 0;
}

/* All of TMPDIR would be too much to grant. Layers have no names, so a user's families can share a folder. */
static int narrow_scratch(struct confinement *confinement, struct store *store, struct error *error)
{
	const uid_t user = confinement->account.given ? confinement->account.user : geteuid();

	fd_close(&confinement->scratch_lock);
	confinement->scratch_lock = scratch_narrow(&store->scratch, user, error);
	confinement->scratch = store->scratch;
	if (confinement->scratch_lock < 0)
		return -1;
	return grant(confinement, confinement->scratch_lock, "", RIGHTS_KEEP_FILES, error);
}

/* After a crash a journal is merged only if it is root's, the caller's or that of the image's owner. */
static int grant_disks(struct confinement *confinement, const struct host_needs *devices, struct error *error)
{
	const struct account *account = &confinement->account;

	for (size_t i = 0; i < devices->disk_count; i++) {
		const struct image *image = &devices->disks[i]->image;

		if (account->given && image->writer.fd >= 0 && image->status.st_uid != account->user)
			return fail(
				error,
				"the disk %s does not belong to the user that --user names; chown it, or add ,cow or ,ro",
				image->path);
		if (devices->disks[i]->scratch && (confinement->on || account->given) &&
		    narrow_scratch(confinement, devices->disks[i], error) < 0)
			return -1;
	}
	return 0;
}

static int grant_fixtures(const struct confinement *confinement, const char *hugetlbfs, struct error *error)
{
	for (const char *const *path = arch_host_files; *path; path++)
		if (grant(confinement, AT_FDCWD, *path, LANDLOCK_ACCESS_FS_READ_FILE, error) < 0)
			return -1;
	if (hugetlbfs && *hugetlbfs && grant(confinement, AT_FDCWD, hugetlbfs, RIGHTS_USE_FILE, error) < 0)
		return -1;
	return grant(confinement, AT_FDCWD, "/dev/null", RIGHTS_USE_FILE, error);
}

int confinement_prepare(struct confinement *confinement, const struct host_needs *devices,
                        const char *hugetlbfs, int home, int cgroups, struct error *error)
{
	struct ruleset *keeper = &confinement->keeper;

	confinement->scratch_lock = -1;
	if (ruleset_open(keeper, confinement->on ? RULESET_WRITES : RULESET_NONE, error) < 0 ||
	    ruleset_open(&confinement->vm, confinement->on ? RULESET_ALL : RULESET_NONE, error) < 0 ||
	    ruleset_grant(keeper, home, "", RIGHTS_KEEP_FILES | LANDLOCK_ACCESS_FS_MAKE_SOCK, error) < 0 ||
	    (cgroups >= 0 && ruleset_grant(keeper, cgroups, "", RIGHTS_CHANGE_TREE, error) < 0) ||
	    grant_fixtures(confinement, hugetlbfs, error) < 0 ||
	    grant_shares(confinement, devices, error) < 0)
		return -1;
	return grant_disks(confinement, devices, error);
}

static int give_file(int folder, char *name, void *context)
{
	const struct account *account = context;

	return fchownat(folder, name, account->user, account->group, AT_SYMLINK_NOFOLLOW);
}

/* Nobody else can enter a new folder until the last step. One that was left over may hold anyone's files. */
static int hand_over(int folder, struct account *account)
{
	struct stat status;

	if (fstat(folder, &status) < 0)
		return -1;
	if (status.st_uid != geteuid()) {
		errno = EEXIST;
		return -1;
	}
	return folder_scan(folder, "[!.]*", give_file, account) < 0
	               ? -1
	               : fchown(folder, account->user, account->group);
}

/* The first VM syncs the folder above a journal, and the keeper removes the journal from it. */
int confinement_grant_journals(struct confinement *confinement, const struct host_needs *devices,
                               struct error *error)
{

	for (size_t i = 0; i < devices->disk_count; i++) {
		const struct journal *journal = &devices->disks[i]->journal;

		if (journal->folder < 0)
			continue;
		confinement->needs.marks_images = true;
		if (confinement->account.given && hand_over(journal->folder, &confinement->account) < 0)
			return fail_errno(error, "--user: cannot hand over the disk's journal %s",
			                  journal->path);
		if (grant(confinement, journal->folder, "", RIGHTS_KEEP_FILES, error) < 0 ||
		    grant(confinement, journal->folder, "..", LANDLOCK_ACCESS_FS_READ_DIR, error) < 0 ||
		    ruleset_grant(&confinement->keeper, journal->folder, "..", LANDLOCK_ACCESS_FS_REMOVE_DIR,
		                  error) < 0)
			return -1;
	}
	return 0;
}

/* It keeps its user, since the files in /proc of a VM that has changed user are root's. */
int confine_ranker(const struct confinement *confinement, struct error *error)
{
	struct ruleset ruleset;

	if (!confinement->on)
		return 0;
	if (capabilities_limit(1 << CAP_DAC_OVERRIDE, error) < 0 ||
	    ruleset_open(&ruleset, RULESET_ALL, error) < 0 ||
	    ruleset_grant(&ruleset, AT_FDCWD, "/proc", LANDLOCK_ACCESS_FS_WRITE_FILE, error) < 0 ||
	    ruleset_enforce(&ruleset, error) < 0)
		return -1;
	return calls_limit_to_ranker(error);
}

int confine_keeper_files(struct confinement *confinement, struct error *error)
{
	return ruleset_enforce(&confinement->keeper, error);
}

int confine_keeper_calls(const struct confinement *confinement, struct error *error)
{
	if (!confinement->on)
		return 0;
	/* With it, the pagemaps that the keeper opens for its VMs would show physical addresses. */
	return capabilities_limit(~(UINT64_C(1) << CAP_SYS_ADMIN), error) < 0 ? -1
	                                                                      : calls_limit_to_keeper(error);
}

int confine_vm(struct confinement *confinement, struct error *error)
{
	fd_close(&confinement->scratch_lock);
	if (account_become(&confinement->account, error) < 0)
		return -1;
	if (confinement->scratch && faccessat(AT_FDCWD, confinement->scratch, W_OK | X_OK, AT_EACCESS) < 0)
		return fail(
			error,
			"cannot keep disk layers in %s: %s; set TMPDIR to a folder that the VM's user can enter",
			confinement->scratch, strerror(errno));
	if (!confinement->on)
		return 0;
	if (capabilities_limit(VM_CAPABILITIES, error) < 0 || ruleset_enforce(&confinement->vm, error) < 0)
		return -1;
	return calls_limit_to_vm(confinement->needs, error);
}
