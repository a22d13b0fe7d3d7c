#include "identity.h"

#include <ctype.h>
#include <limits.h>

#include "../../kvmtool/devices/fork_port_abi.h"
#include "../cover.h"
#include "../port.h"

#define HOOK_FOLDER "/etc/hyperfork/fork.d"
#define MACHINE_ID "/etc/machine-id"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define HOSTS "/etc/hosts"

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
static int open_covered(const char *path, int flags)
{
	int fd = cover_open(path, flags);

	if (fd < 0 && access(path, F_OK) == 0)
		complain("cannot give each clone its own %s", path);
	return fd;
}

void identity_prepare(struct identity *identity)
{
	uint32_t random[ID_WORDS];

	*identity = (struct identity){ .is_guest = hyperfork_open_ports() == 0 };
	if (!identity->is_guest)
		return;
	identity->boot_id = open_covered(BOOT_ID, 0);
	identity->machine_id = open_covered(MACHINE_ID, 0);
	if (lseek(identity->machine_id, 0, SEEK_END) < (off_t)strlen(MACHINE_ID_FORM) - 1) {
		hyperfork_random(random, ID_WORDS);
		write_id(identity->machine_id, MACHINE_ID_FORM, random);
	}
}

static void renew_ids(struct identity *identity)
{
	uint32_t random[2 * ID_WORDS];
	struct stat file;

	/* Programs do replace this one. */
	if (fstat(identity->machine_id, &file) == 0 && !file.st_nlink) {
		close(identity->machine_id);
		identity->machine_id = open_covered(MACHINE_ID, 0);
	}
	hyperfork_random(random, 2 * ID_WORDS);
	write_id(identity->machine_id, MACHINE_ID_FORM, random);
	write_id(identity->boot_id, BOOT_ID_FORM, random + ID_WORDS);
}

/* Programs look their own host name up, and stall or fail if they cannot. */
static void add_to_hosts(const char *name)
{
	char line[HOST_NAME_MAX + sizeof("\n127.0.0.1 \n")];
	const char *end = stpcpy(stpcpy(stpcpy(line, "\n127.0.0.1 "), name), "\n");
	int fd = open_covered(HOSTS, O_APPEND);

	if (fd < 0)
		return;
	write_all(fd, line, end - line);
	close(fd);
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
	add_to_hosts(name);
}

/* A fork in the middle of this is put right at the clone's first request. */
void identity_renew(struct identity *identity)
{
	int generation = identity->is_guest ? hyperfork_generation() : 0;

	if (generation <= 0 || generation == identity->generation)
		return;
	identity->generation = generation;
	renew_ids(identity);
	renew_host_name();
	hooks_run(HOOK_FOLDER, &identity->hook_failure);
}

/* The port tells of a fork before the request was taken up, but holds only part of the generation. */
bool identity_postdates(const struct client *client)
{
	const uint32_t port = client->port;
	int generation = port && hyperfork_open_ports() == 0 ? hyperfork_generation() : -1;

	hyperfork_close_ports();
	return generation >= 0 && (generation != client->generation || port != caller_port(generation, port));
}
