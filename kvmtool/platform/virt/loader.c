/* Puts an Image, plain or packed with gzip, or an ELF program into a new guest. */
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <zlib.h>

#include "base/util.h"
#include "platform/params.h"
#include "platform/virt/device_tree.h"
#include "platform/virt/devices.h"
#include "platform/virt/layout.h"

/* No guest is told that it was paused, so RCU would report each long pause as a stall. */
#define DEFAULT_WORDS "rcupdate.rcu_cpu_stall_suppress=1"
#define LARGEST_PAGE (64 * KIB)

enum { COMMAND_LINE_MAX = 2047, IMAGE_BIG_ENDIAN = 1 };

/* The start of an Image; see booting.rst in Linux's documentation for arm64. */
struct image_header {
	uint32_t code[2];
	uint64_t text_offset, image_size, flags;
};

/* The start of an EFI program that holds a packed Image, which is what some distributions ship. */
struct zboot_header {
	char dos_magic[4], magic[4];
	uint32_t payload_offset, payload_size, reserved[2];
	char compression[32];
};

union head {
	uint8_t bytes[KERNEL_HEAD_SIZE];
	struct image_header image;
	struct zboot_header zboot;
	Elf64_Ehdr elf;
};

struct load {
	struct ram *ram;
	const struct boot_image *image;
	struct error *error;
	uint64_t entry, kernel_end;
};

static int read_kernel(const struct load *load, void *to, uint64_t size, uint64_t offset)
{
	return boot_file_read(load->image->kernel, load->image->kernel_path, to, size, offset, load->error);
}

static int reserve_for_kernel(struct load *load, uint64_t address, uint64_t size)
{
	if (address < ELF_LOWEST_ADDRESS || address > UINT32_MAX || size > UINT32_MAX)
		return fail(load->error,
		            "%s asks to be loaded outside RAM, at %#" PRIx64 "; give -k Linux's Image",
		            load->image->kernel_path, address);
	if (!ram_at(load->ram, address, size))
		return fail(load->error, "the kernel %s does not fit in RAM; raise --mem above %" PRIu64,
		            load->image->kernel_path, howmany(address + size - RAM_ADDRESS, MIB));
	load->kernel_end = MAX(load->kernel_end, address + size);
	return 0;
}

static int load_elf(struct load *load, const Elf64_Ehdr *elf)
{
	const char *path = load->image->kernel_path;
	Elf64_Phdr segment;

	if (elf->e_ident[EI_CLASS] != ELFCLASS64 || elf->e_machine != EM_AARCH64 ||
	    elf->e_phentsize != sizeof(segment))
		return fail(load->error, "%s is not an arm64 kernel; give -k an Image", path);
	for (uint64_t i = 0; i < elf->e_phnum; i++) {
		if (read_kernel(load, &segment, sizeof(segment), elf->e_phoff + i * sizeof(segment)) < 0)
			return -1;
		if (segment.p_type != PT_LOAD)
			continue;
		if (reserve_for_kernel(load, segment.p_paddr, MAX(segment.p_memsz, segment.p_filesz)) < 0 ||
		    read_kernel(load, ram_at(load->ram, segment.p_paddr, segment.p_filesz), segment.p_filesz,
		                segment.p_offset) < 0)
			return -1;
	}
	if (elf->e_entry < ELF_LOWEST_ADDRESS || elf->e_entry >= load->kernel_end)
		return fail(load->error, "%s starts outside its own code; give -k an Image", path);
	load->entry = elf->e_entry;
	return 0;
}

static int check_unpacking(const struct load *load, gzFile file)
{
	int code;

	gzerror(file, &code);
	if (code == Z_OK)
		return 0;
	if (code == Z_ERRNO)
		return fail_errno(load->error, "cannot read %s", load->image->kernel_path);
	return fail(load->error, "%s is %s; build or copy it again", load->image->kernel_path,
	            code == Z_BUF_ERROR ? "truncated" : "damaged");
}

/* An Image's size counts its zeroed data, so the file is shorter but for a signature, which is dropped. */
static int read_image(struct load *load, gzFile file)
{
	const char *path = load->image->kernel_path;
	union head head = { 0 };
	const size_t head_size = gzfread(&head, 1, sizeof(head), file);
	const uint64_t size = head.image.image_size;
	uint8_t *to;

	if (check_unpacking(load, file) < 0)
		return -1;
	if (boot_file_is_bzimage(&head))
		return fail(load->error, "%s is an x86-64 kernel, and this host is arm64; give -k an Image",
		            path);
	if (!boot_file_is_arm64_image(&head) || size < head_size)
		return fail(load->error, "%s is not an arm64 Image from Linux 3.17 or later; give -k one",
		            path);
	if (head.image.flags & IMAGE_BIG_ENDIAN)
		return fail(load->error, "%s is big-endian; give -k a little-endian kernel", path);
	load->entry = IMAGE_ADDRESS + head.image.text_offset;
	if (reserve_for_kernel(load, load->entry, size) < 0)
		return -1;
	to = ram_at(load->ram, load->entry, size);
	gzfread(mempcpy(to, &head, head_size), 1, size - head_size, file);
	return check_unpacking(load, file);
}

/* zlib reads a file that is not packed as it is. */
static int load_image(struct load *load, uint32_t offset)
{
	const int fd = fcntl(load->image->kernel, F_DUPFD_CLOEXEC, 0);
	gzFile file = lseek(fd, offset, SEEK_SET) < 0 ? NULL : gzdopen(fd, "r");
	int result;

	if (!file)
		return fail_errno(load->error, "cannot read %s", load->image->kernel_path);
	result = read_image(load, file);
	gzclose_r(file);
	return result;
}

static bool is_zboot(const union head *head)
{
	return !memcmp(head->zboot.magic, "zimg", sizeof(head->zboot.magic));
}

static int load_any_kernel(struct load *load)
{
	union head head = { 0 };
	const char *compression;

	if (read_kernel(load, &head, MIN(sizeof(head), boot_file_size(load->image->kernel)), 0) < 0)
		return -1;
	if (!memcmp(&head, ELFMAG, SELFMAG))
		return load_elf(load, &head.elf);
	compression = boot_file_compression(&head);
	if (is_zboot(&head)) {
		terminate_text(head.zboot.compression);
		text_make_printable(head.zboot.compression);
		compression = head.zboot.compression;
	}
	if (compression && strcmp(compression, "gzip") != 0)
		return fail(load->error, "the kernel %s is compressed with %s; unpack it first",
		            load->image->kernel_path, compression);
	return load_image(load, is_zboot(&head) ? head.zboot.payload_offset : 0);
}

static int load_initrd(const struct load *load, struct chosen *chosen, enum diag_level verbosity)
{
	const struct boot_image *image = load->image;
	const uint64_t size = boot_file_size(image->initrd),
		       address = roundup(load->kernel_end, LARGEST_PAGE);
	/* Linux unpacks it into a file system that may take half of the memory left over. */
	const uint64_t comfortable = address - RAM_ADDRESS + 3 * size;
	void *to = ram_at(load->ram, address, size);

	if (!to)
		return fail(load->error,
		            "the initrd %s (%" PRIu64 " MiB) does not fit beside the kernel; raise --mem",
		            image->initrd_path, howmany(size, MIB));
	if (comfortable > ram_size(load->ram))
		diag(verbosity, DIAG_WARNING, "there may be no room to unpack %s; raise --mem to %" PRIu64,
		     image->initrd_path, howmany(comfortable, MIB));
	chosen->initrd_start = address;
	chosen->initrd_end = address + size;
	return boot_file_read(image->initrd, image->initrd_path, to, size, 0, load->error);
}

static bool resets_warm(const char *line, bool for_panic)
{
	const char mode = params_reboot_choice(line, for_panic, REBOOT_MODES);

	return mode == 'w' || mode == 's';
}

/* A new vCPU is at EL1 with its MMU off and interrupts masked, as Linux asks. PSCI turns the others on. */
static void set_entry(struct vm *vm, uint64_t entry)
{
	vm->vcpus[0].cpu.words[0] = TREE_ADDRESS;
	vm->vcpus[0].cpu.words[WORD_PC] = entry;
	for (unsigned int i = 1; i < vm->vcpu_count; i++)
		vm->vcpus[i].cpu.mp_state.mp_state = KVM_MP_STATE_STOPPED;
}

static bool is_linux(const void *head)
{
	return boot_file_is_arm64_image(head) || boot_file_compression(head) || is_zboot(head);
}

const struct kernel_kind platform_kernel = {
	.name = "Image",
	.installed = "guest/Image",
	.nearby = { "./Image", "arch/arm64/boot/Image", "../../arch/arm64/boot/Image" },
	.help = "an Image, plain or in gzip, or an ELF program (default ours)",
	.takes_device_tree = true,
	.is_linux = is_linux,
};

int platform_load_kernel(struct machine *machine, const struct boot_image *image, enum diag_level verbosity,
                         struct error *error)
{
	struct load load = { .ram = &machine->vm->ram, .image = image, .error = error };
	struct psci_state *psci = machine_find(machine, &psci_type, 0)->state;
	char line[COMMAND_LINE_MAX + 1];
	struct chosen chosen = { .command_line = line };

	if (load_any_kernel(&load) < 0 ||
	    params_make(machine, image, DEFAULT_WORDS, line, COMMAND_LINE_MAX, error) < 0 ||
	    (image->initrd >= 0 && load_initrd(&load, &chosen, verbosity) < 0))
		return -1;
	psci->warm_reset_is_panic = resets_warm(line, true) && !resets_warm(line, false);
	set_entry(machine->vm, load.entry);
	return device_tree_write(machine->vm, &chosen, image, error);
}
