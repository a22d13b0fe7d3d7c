#include "identity.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "../../kvmtool/protocol/fork_port_abi.h"
#include "../port.h"
#include "../system/cover.h"
#include "../system/names.h"

#define HOOK_FOLDER "/etc/hyperfork/fork.d"
#define MACHINE_ID "/etc/machine-id"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define STATE_FILE RUNTIME_FOLDER "/state"
#define WHOLE_PROC SCRATCH_FOLDER "/proc"

/* Both are random UUIDs, with an x for any digit and a y for the variant's. */
#define MACHINE_ID_FORM "xxxxxxxxxxxx4xxxyxxxxxxxxxxxxxxx\n"
#define BOOT_ID_FORM "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx\n"

enum { ID_WORDS = 4 };

static void write_id(int fd, const char *form, const uint32_t random[ID_WORDS])
{
	char text[sizeof(BOOT_ID_FORM)];
	size_t size = 0;

	for (unsigned int used = 0; form[size]; size++) {
		unsigned int digit = random[used / 8] >> used % 8 * 4 & 0xf;

		text[size] = form[size];
		if (form[size] != 'x' && form[size] != 'y')
			continue;
		text[size] = "0123456789abcdef"[form[size] == 'y' ? 8 | digit % 4 : digit];
		used++;
	}
	if (fd >= 0 && pwrite(fd, text, size, 0) < 0)
		complain("cannot write a new id");
}

/* A file that is missing for good is nothing that clones could have in common. */
static void complain_if_present(const char *path)
{
	if (access(path, F_OK) == 0)
		complain("cannot give each clone its own %s", path);
}

static int open_covered(const char *path)
{
	int fd = cover_open(path, 0);

	if (fd < 0)
		complain_if_present(path);
	return fd;
}

/* Its room is taken now, while there is some. */
static struct lasting_state *map_state(void)
{
	int fd = open(STATE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	void *state = MAP_FAILED;

	if (fd < 0)
		return NULL;
	if (posix_fallocate(fd, 0, sizeof(struct lasting_state)) == 0)
		state = mmap(NULL, sizeof(struct lasting_state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return state == MAP_FAILED ? NULL : state;
}

/*
 * Linux lets a user namespace mount /proc only if some mount of it has nothing covered. Without this second
 * one, bubblewrap and rootless containers would fail.
 */
static int cover_boot_id(void)
{
	mkdir(SCRATCH_FOLDER, 0700);
	if (mkdir(WHOLE_PROC, 0555) == 0)
		mount("proc", WHOLE_PROC, "proc", MS_NOSUID, NULL);
	return open_covered(BOOT_ID);
}

int identity_prepare(struct identity *identity, bool keep_boot_id)
{
	uint32_t random[ID_WORDS];

	*identity = (struct identity){ .is_guest = hyperfork_open_ports() == 0, .lasting = map_state() };
	if (!identity->lasting) {
		complain("cannot use %s; mount devtmpfs on /dev", STATE_FILE);
		return -1;
	}
	if (!identity->is_guest)
		return 0;
	identity->generator = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	identity->boot_id = keep_boot_id ? -1 : cover_boot_id();
	identity->machine_id = open_covered(MACHINE_ID);
	if (lseek(identity->machine_id, 0, SEEK_END) < (off_t)strlen(MACHINE_ID_FORM) - 1) {
		hyperfork_random(random, ID_WORDS);
		write_id(identity->machine_id, MACHINE_ID_FORM, random);
	}
	return 0;
}

static void renew_ids(struct identity *identity)
{
	uint32_t random[2 * ID_WORDS];
	struct stat file;

	/* Programs do replace this one. */
	if (fstat(identity->machine_id, &file) == 0 && !file.st_nlink) {
		close(identity->machine_id);
		identity->machine_id = open_covered(MACHINE_ID);
	}
	hyperfork_random(random, 2 * ID_WORDS);
	write_id(identity->machine_id, MACHINE_ID_FORM, random);
	write_id(identity->boot_id, BOOT_ID_FORM, random + ID_WORDS);
	memcpy(identity->lasting->token, random, sizeof(identity->lasting->token));
}

static void renew_host_name(void)
{
	char name[HOST_NAME_MAX + 1];
	size_t size = hyperfork_name(name, sizeof(name));

	for (size_t i = 0; i < size; i++)
		if (!isalnum((unsigned char)name[i]) && name[i] != '.')
			name[i] = '-';
	if (sethostname(name, size) < 0)
		complain("cannot set the host name");
	/* Programs look their own host name up, and stall or fail if they cannot. */
	if (names_add_host(name) < 0)
		complain_if_present(HOSTS_FILE);
	if (names_write_host_name() < 0)
		complain_if_present(HOST_NAME_FILE);
}

/* A fork in the middle of this is put right at the clone's first request. */
void identity_renew(struct identity *identity)
{
	int generation = identity->is_guest ? hyperfork_generation() : 0;

	if (generation <= 0 || generation == identity->lasting->generation)
		return;
	identity->lasting->generation = generation;
	/* A kernel with no VMGENID has not heard of the fork, and one with it may not have acted yet. */
	if (hyperfork_reseed(identity->generator) < 0)
		complain("cannot reseed the kernel's generator");
	renew_ids(identity);
	renew_host_name();
	hooks_run(HOOK_FOLDER, &identity->lasting->hook_failure);
}

/* The port tells of a fork before the request was taken up, but holds only part of the generation. */
bool identity_postdates(const struct client *client)
{
	const uint32_t port = client->port;
	int generation = port && hyperfork_open_ports() == 0 ? hyperfork_generation() : -1;

	hyperfork_close_ports();
	return generation >= 0 && (generation != client->generation || port != caller_port(generation, port));
}
