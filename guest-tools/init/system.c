#include "system.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "../port.h"
#include "../system/cover.h"
#include "../system/date.h"
#include "../system/names.h"
#include "../system/parameters.h"
#include "ending.h"

#define RESOLVER_FILE "/etc/resolv.conf"
#define WALI_RULE "/usr/lib/binfmt.d/hyperfork-wali.conf"
#define BINFMT "/proc/sys/fs/binfmt_misc"
#define HOST_NAME "hyperfork"

/* EBUSY means that the kernel has mounted it already, as it does /dev on a disk. */
static void mount_at(const char *path, const char *type, const char *options)
{
	mkdir(path, 0755);
	if (mount(type, path, type, MS_NOSUID, options) < 0 && errno != EBUSY)
		complain("mount", path);
}

/* For what a kernel may have been built without. */
static void mount_if_known(const char *path, const char *type)
{
	mkdir(path, 0755);
	if (mount(type, path, type, MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 && errno != ENODEV &&
	    errno != ENOENT && errno != EBUSY)
		complain("mount", path);
}

static void link_at(const char *path, const char *target)
{
	if (symlink(target, path) < 0 && errno != EEXIST)
		complain("create", path);
}

void mount_kernel_file_systems(void)
{
	mount_at("/dev", "devtmpfs", "mode=0755");
	/* A slip such as >/dev/nul could otherwise take half of RAM. */
	mount(NULL, "/dev", NULL, MS_REMOUNT | MS_NOSUID, "size=4m");
	mount_at("/proc", "proc", NULL);
	mount_at("/sys", "sysfs", NULL);
	mount_at("/dev/pts", "devpts", "gid=5,mode=0620,ptmxmode=0666");
	mount_if_known("/dev/mqueue", "mqueue");
	mount_if_known("/sys/fs/cgroup", "cgroup2");
	link_at("/dev/fd", "/proc/self/fd");
	link_at("/dev/stdin", "fd/0");
	link_at("/dev/stdout", "fd/1");
	link_at("/dev/stderr", "fd/2");
}

void register_wali(void)
{
	int source = open(WALI_RULE, O_RDONLY | O_CLOEXEC), table;
	char rule[256];
	ssize_t size;

	if (source < 0)
		return;
	size = read(source, rule, sizeof(rule));
	close(source);
	mount_if_known(BINFMT, "binfmt_misc");
	table = open(BINFMT "/register", O_WRONLY | O_CLOEXEC);
	if (table < 0 || size < 0 || write(table, rule, size) != size)
		complain("register WebAssembly modules in", BINFMT);
	if (table >= 0)
		close(table);
}

bool make_writable(bool keep_read_only)
{
	struct statvfs root;

	if (statvfs("/", &root) < 0 || !(root.f_flag & ST_RDONLY))
		return true;
	return !keep_read_only && mount(NULL, "/", NULL, MS_REMOUNT, NULL) == 0;
}

static void set_kernel_setting(const char *path, const char *value)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0)
		return;
	if (write(fd, value, strlen(value)) < 0)
		complain("set", path);
	close(fd);
}

/* The devices have the modes that udev would give them, and the network the settings that Docker would. */
void admit_all_users(void)
{
	chmod("/dev/fuse", DEFFILEMODE);
	chmod("/dev/net/tun", DEFFILEMODE);
	set_kernel_setting("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");
	set_kernel_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
	set_kernel_setting("/proc/sys/fs/file-max", "2147483647");
}

/* A segment outlasts the job that made it, so the kernel could not free its memory by killing that. */
void limit_shared_segments(void)
{
	char pages[24];

	snprintf(pages, sizeof(pages), "%ld", sysconf(_SC_AVPHYS_PAGES) / 4);
	set_kernel_setting("/proc/sys/kernel/shmall", pages);
}

/* Programs must not inherit the ports. */
void set_date(void)
{
	if (hyperfork_open_ports() == 0)
		date_begin();
	hyperfork_close_ports();
}

/* /dev/console cannot be a controlling terminal, so this opens the device behind it. */
static int open_console(void)
{
	char *active = read_line("/sys/class/tty/console/active");
	char path[64];
	int console = -1;

	if (active) {
		const char *space = strrchr(active, ' ');

		snprintf(path, sizeof(path), "/dev/%s", space ? space + 1 : active);
		console = open(path, O_RDWR | O_NOCTTY);
		free(active);
	}
	if (console < 0)
		console = open("/dev/console", O_RDWR | O_NOCTTY);
	return console < 0 ? open("/dev/null", O_RDWR) : console;
}

/*
 * Init leads the console's session itself: when a leader exits the kernel hangs the terminal up, and discards
 * output that is still queued. The kernel's descriptors are replaced only once ours is open, since the last
 * close of a terminal discards its input.
 */
void take_console(void)
{
	int console = open_console();

	if (console < 0)
		return;
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		dup2(console, stream);
	if (console > STDERR_FILENO)
		close(console);
	setsid();
	ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	signal(SIGTTOU, SIG_IGN);
}

/* The hang-up goes to the terminal's foreground process group, which is init's. */
void release_console(void)
{
	signal(SIGHUP, SIG_IGN);
	ioctl(STDIN_FILENO, TIOCNOTTY);
	signal(SIGHUP, SIG_DFL);
	signal(SIGTTOU, SIG_DFL);
}

/* A kernel without networking has no loopback device, and needs none. */
void raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
	int handle = socket(AF_INET, SOCK_DGRAM, 0);

	if (handle < 0)
		return;
	if (ioctl(handle, SIOCSIFFLAGS, &request) < 0)
		complain("bring up", request.ifr_name);
	close(handle);
}

/* With `ip=`, the kernel names a host that has no name after its address. */
static bool has_host_name(void)
{
	char name[INET_ADDRSTRLEN];
	struct in_addr address;

	return gethostname(name, sizeof(name)) < 0 ||
	       (strcmp(name, "(none)") != 0 && !inet_pton(AF_INET, name, &address));
}

void name_host(bool from_file)
{
	char *line = from_file ? read_line(HOST_NAME_FILE) : NULL, *rest;
	const char *name = (line ? strtok_r(line, " \t\r", &rest) : NULL) ?: HOST_NAME;

	if (!has_host_name() && sethostname(name, strlen(name)) < 0)
		complain("set", "the host name");
	free(line);
	if (names_complete_hosts() < 0)
		complain("write", HOSTS_FILE);
	if (!from_file && names_write_host_name() < 0)
		complain("write", HOST_NAME_FILE);
}

/* The kernel lists what it learned from `ip=` in the resolver's own format. */
void name_dns_servers(bool keep_own)
{
	char text[1024] = "";
	struct stat own;
	int fd = open("/proc/net/pnp", O_RDONLY);
	ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

	if (fd >= 0)
		close(fd);
	if (size <= 0 || !strstr(text, "nameserver ") ||
	    (keep_own && stat(RESOLVER_FILE, &own) == 0 && own.st_size > 0))
		return;
	fd = cover_open(RESOLVER_FILE, O_TRUNC);
	for (char *rest = text, *line; fd >= 0 && (line = strsep(&rest, "\n"));)
		if (strstr(line, "nameserver ") == line || strstr(line, "domain ") == line)
			dprintf(fd, "%s\n", line);
	if (fd < 0 || close(fd) < 0)
		complain("write", RESOLVER_FILE);
}
