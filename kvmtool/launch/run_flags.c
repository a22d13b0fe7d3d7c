#include "launch/run_flags.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/options.h"
#include "base/util.h"
#include "family/home.h"
#include "launch/amounts.h"
#include "monitor/clone/live_pool.h"

#define NO_TRANSPORT "every device is virtio 1.x over PCI"
#define NO_GRAPHICS "there is no display; use the serial console"
#define NO_FIRMWARE "there is no firmware; give a kernel with -k"
#define NO_DEVICE_TREE "only an arm64 guest has a device tree"
#define NO_DEBUGGER "there is no such aid; --loglevel debug logs accesses that no device claims"
#define NO_FORK_MODES                                                                                        \
	"source and clone always both run; make many with lkvm fork --count, or the guest's fork N"

static enum diag_level parse_level(const struct syntax *syntax, const char *text)
{
	static const char *const names[] = { "error", "warning", "info", "debug" };

	for (size_t level = 0; level < ARRAY_SIZE(names); level++)
		if (!strcmp(text, names[level]))
			return DIAG_ERROR + level;
	usage_error(syntax, "--loglevel takes error, warning, info or debug, not '%s'", text);
}

void family_flags_begin(struct run_settings *settings)
{
	*settings = (struct run_settings){ .boot.ram.huge_pages = true,
		                           .boot.image.tree_dump = -1,
		                           .boot.uses_working_sets = true,
		                           .boot.virtio.open_hidden_folder = home_open,
		                           .kvm_path = DEFAULT_KVM_PATH,
		                           .max_clones = DEFAULT_MAX_CLONES,
		                           .owner = -1,
		                           .confine = true,
		                           .given.guest_fork = true };
}

static bool is_stream_socket(int fd)
{
	int type;

	return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) == 0 &&
	       type == SOCK_STREAM;
}

void family_flags_finish(struct run_settings *settings, const struct syntax *syntax)
{
	const char *memory = settings->given.memory, *cpu = settings->given.cpu;
	struct error error;

	if (settings->owner >= 0 && !is_stream_socket((int)settings->owner))
		usage_error(syntax, "--owner-fd takes one end of a stream socket pair, which %ld is not",
		            settings->owner);
	if ((memory || cpu) && !settings->cgroup)
		usage_error(syntax, "--clone-%s goes with --cgroup", memory ? "memory" : "cpu");
	if (memory && settings->boot.ram.hugetlbfs)
		usage_error(syntax, "--clone-memory cannot count the pages of --hugetlbfs; give one");
	if (settings->given.pool && settings->boot.ram.hugetlbfs)
		usage_error(syntax, NO_POOL_WITH_HUGETLBFS);
	settings->clone_limits.memory = memory ? amount_of_ram("clone-memory", memory) : 0;
	settings->clone_limits.cpu_us = cpu ? (uint64_t)(amount_of_cores(syntax, cpu) * CPU_PERIOD_US) : 0;
	if (settings->given.timeout)
		settings->timeout_ns = MAX(options_seconds(syntax, "timeout", settings->given.timeout), 1);
	if (settings->given.user && account_parse(&settings->account, settings->given.user, &error) < 0)
		die(EXIT_FATAL, "%s", error.text);
	settings->boot.pool = settings->given.pool;
	settings->boot.forbids_guest_forks = !settings->given.guest_fork;
}

void run_flags_parse(struct run_settings *settings, int argc, char **argv)
{
	struct boot_config *boot = &settings->boot;
	const char *size = NULL, *ready_timeout = NULL, *level = "info", *transport = "pci", *model = "host";
	const char *console;
	bool debug = false, no_vsock;
	long cpus = 1;
	const struct flag before_devices[] = {
		{ 0, "name", "NAME", "the VM's name (default guest-PID)", .text = &boot->name },
		{ 'c', "cpus", "N", "vCPUs (default 1)", 1, VCPU_MAX, .integer = &cpus },
		{ 'm', "mem", "SIZE", "RAM, in MiB or with K, M, G or T (default 256, or to fit -i)",
		  .text = &size },
		{ 0, "cpu-model", "MODEL", ARCH_MODEL_HELP, .text = &model },
		{ 0, "cp", "N", NULL, 1, VCPU_MAX, .integer = &cpus },
		{ 0, "cpu", "N", NULL, 1, VCPU_MAX, .integer = &cpus },
		{ 'k', "kernel", "FILE", platform_kernel.help, .text = &boot->image.kernel_path },
		{ 'i', "initrd", "FILE", "an initial RAM disk, or an image: base, python or one of yours",
		  .text = &boot->image.initrd_path },
		{ 'p', "params", "TEXT", "added to the kernel command line", .text = &boot->image.params },
		{ 0, "p", "TEXT", NULL, .text = &boot->image.params },
		{ 0, "nodefaults", NULL, "make the command line exactly -p", .on = &boot->image.no_defaults },
		{ 0, "daemon", NULL, "print the name and return once the guest's agent answers",
		  .on = &boot->daemon },
		{ 0, "ready-timeout", "SECONDS", "how long --daemon waits (default 60)",
		  .text = &ready_timeout },
		FAMILY_FLAGS(settings),
		{ 0, "tty", "N", "put serial port N on a new pty; repeatable", 0, UART_COUNT - 1,
		  .bits = &settings->ttys },
	};
	const struct flag after_devices[] = {
		{ 0, "virtio-transport", "pci", "the only transport", .text = &transport },
		{ 0, "sandbox", "SCRIPT", "what to run in the host's files, in place of a shell",
		  .text = &settings->sandbox_script },
		{ 0, "hugetlbfs", "DIR", "take RAM from this hugetlbfs mount", .text = &boot->ram.hugetlbfs },
		{ 0, "thp", NULL, "transparent huge pages (default); --no-thp gives 4 KiB pages",
		  .on = &boot->ram.huge_pages },
		{ 0, "loglevel", "LEVEL", "error, warning, info (default) or debug", .text = &level },
		{ 0, "debug", NULL, "the same as --loglevel debug", .on = &debug },
		{ 0, "dump-dtb", "FILE", "also write the machine's device tree there",
		  .text = &boot->image.tree_dump_path,
		  .refusal = platform_kernel.takes_device_tree ? NULL : NO_DEVICE_TREE },
		{ 0, "virtio-legacy", .refusal = NO_TRANSPORT },
		{ 0, "vnc", .refusal = NO_GRAPHICS },
		{ 0, "gtk", .refusal = NO_GRAPHICS },
		{ 0, "sdl", .refusal = NO_GRAPHICS },
		{ 0, "vidmode", .refusal = NO_GRAPHICS },
		{ 'f', "firmware", .refusal = NO_FIRMWARE },
		{ 'F', "flash", .refusal = NO_FIRMWARE },
		{ 0, "vfio-pci", .refusal = "a host device cannot be cloned" },
		{ 0, "debug-single-step", .refusal = NO_DEBUGGER },
		{ 0, "debug-ioport", .refusal = NO_DEBUGGER },
		{ 0, "debug-mmio", .refusal = NO_DEBUGGER },
		{ 0, "debug-iodelay", .refusal = NO_DEBUGGER },
		{ 0, "hugetlbmmap",
		  .refusal = "huge pages are the default; for reserved ones use --hugetlbfs" },
		{ 0, "cleargmap", .refusal = "huge pages, the default, keep a fork fast without it" },
		{ 0, "forkmode", .refusal = NO_FORK_MODES },
		{ 0, "forkcount", .refusal = NO_FORK_MODES },
		{ 0, "forksimul", .refusal = NO_FORK_MODES },
		{ 0, "aslrcap", .refusal = NO_FORK_MODES },
		{ 0 },
	};
	struct flag flags[FLAGS_MAX], *end = mempcpy(flags, before_devices, sizeof(before_devices));
	const bool sandbox = !strcmp(argv[0], "sandbox");
	const struct syntax syntax = { argv[0], sandbox ? "[FLAGS] -- COMMAND..." : "[FLAGS] [KERNEL]", flags,
		                       sandbox ? NULL : &boot->image.kernel_path };

	memcpy(device_flags_list(end, &settings->devices, false), after_devices, sizeof(after_devices));
	family_flags_begin(settings);
	options_parse(&syntax, argc, argv);
	family_flags_finish(settings, &syntax);
	if (strcmp(transport, "pci") != 0)
		usage_error(&syntax, "--virtio-transport %s is not supported: " NO_TRANSPORT, transport);
	console = device_option(&settings->devices, "console")->text ?: "serial";
	if (strcmp(console, "virtio") != 0 && strcmp(console, "serial") != 0)
		usage_error(&syntax, "--console %s is not supported: use serial or virtio", console);
	if (!arch_parse_model(model, &boot->cpu_model))
		usage_error(&syntax, "--cpu-model takes " ARCH_MODEL_NAMES ", not '%s'", model);
	no_vsock = device_option(&settings->devices, "no-vsock")->on;
	if (boot->ram.hugetlbfs && !boot->ram.huge_pages)
		usage_error(&syntax, "--hugetlbfs and --no-thp ask for different page sizes; give one");
	if (boot->daemon && no_vsock)
		usage_error(&syntax,
		            "--daemon waits for the guest's agent, which --no-vsock cuts off; give one");
	if (device_option(&settings->devices, "mount")->texts.count && boot->image.no_defaults)
		usage_error(&syntax,
		            "--mount needs the kernel's command line, which --nodefaults takes; give one");
	if (ready_timeout && !boot->daemon)
		usage_error(&syntax, "--ready-timeout goes with --daemon");
	settings->ready_timeout_ns =
		options_seconds(&syntax, "ready-timeout", ready_timeout ? ready_timeout : "60");
	settings->ram_may_grow = !size;
	boot->cpus = cpus;
	boot->ram.size = amount_of_ram("mem", size ? size : "256");
	boot->verbosity = parse_level(&syntax, level);
	if (debug)
		boot->verbosity = DIAG_DEBUG;
}
