/* Puts a bzImage, an ELF vmlinux or a flat binary into a new guest. */
#include <asm/bootparam.h>
#include <asm/e820.h>
#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "platform/boot_file.h"
#include "platform/pc/acpi.h"
#include "platform/pc/command_line.h"
#include "platform/pc/entry.h"
#include "platform/pc/layout.h"
#include "platform/platform.h"

enum { SECTOR = 512, PROTOCOL_OLDEST = 0x206, PROTOCOL_WITH_INIT_SIZE = 0x20a, LOADER_UNREGISTERED = 0xff };
enum { BOOT_FLAG = 0xaa55, HEADER_MAGIC = 0x53726448 };

struct load {
	struct machine *machine;
	struct vm *vm;
	enum diag_level verbosity;
	const struct boot_image *image;
	struct error *error;
	struct setup_header header;
	uint64_t kernel_end; /* the initrd goes above this */
};

static int read_kernel(const struct load *load, void *to, uint64_t size, uint64_t offset)
{
	return boot_file_read(load->image->kernel, load->image->kernel_path, to, size, offset, load->error);
}

static int reserve_for_kernel(struct load *load, uint64_t address, uint64_t size)
{
	if (address < EXTENDED_RAM || address > MMIO_HOLE_START || size > MMIO_HOLE_START - address)
		return fail(load->error,
		            "%s asks to be loaded outside RAM, at %#" PRIx64 "; give -k a Linux kernel",
		            load->image->kernel_path, address);
	if (!ram_at(&load->vm->ram, address, size))
		return fail(load->error, "the kernel %s does not fit in RAM; raise --mem above %" PRIu64,
		            load->image->kernel_path, howmany(address + size, MIB));
	load->kernel_end = MAX(load->kernel_end, address + size);
	return 0;
}

static int load_bzimage(struct load *load, const struct setup_header *header)
{
	uint64_t offset = ((header->setup_sects ? header->setup_sects : 4) + UINT64_C(1)) * SECTOR;
	uint64_t size = (uint64_t)header->syssize * 16, actual = boot_file_size(load->image->kernel);

	if (header->version < PROTOCOL_OLDEST || !(header->loadflags & LOADED_HIGH))
		return fail(load->error, "%s is too old; use a bzImage with boot protocol 2.06 or later",
		            load->image->kernel_path);
	/* The header rounds the size up to 16 bytes. */
	if (actual <= offset || actual + 15 < offset + size)
		return fail(load->error,
		            "the kernel %s is truncated, to %" PRIu64 " of %" PRIu64
		            " bytes; build or copy it again",
		            load->image->kernel_path, actual, offset + size);
	size = MIN(size, actual - offset);
	if ((header->version >= PROTOCOL_WITH_INIT_SIZE &&
	     reserve_for_kernel(load, header->pref_address, header->init_size) < 0) ||
	    reserve_for_kernel(load, EXTENDED_RAM, size) < 0)
		return -1;
	load->header = *header;
	entry_protected_mode(load->vm, EXTENDED_RAM);
	return read_kernel(load, ram_at(&load->vm->ram, EXTENDED_RAM, size), size, offset);
}

static int load_elf(struct load *load)
{
	const char *path = load->image->kernel_path;
	Elf64_Ehdr elf;
	Elf64_Phdr segment;

	if (read_kernel(load, &elf, sizeof(elf), 0) < 0)
		return -1;
	if (elf.e_ident[EI_CLASS] != ELFCLASS64 || elf.e_machine != EM_X86_64 || elf.e_type != ET_EXEC ||
	    elf.e_phentsize != sizeof(segment))
		return fail(load->error, "%s is not an x86-64 kernel; give -k a vmlinux or a bzImage", path);
	for (uint64_t i = 0; i < elf.e_phnum; i++) {
		if (read_kernel(load, &segment, sizeof(segment), elf.e_phoff + i * sizeof(segment)) < 0)
			return -1;
		if (segment.p_type != PT_LOAD)
			continue;
		if (reserve_for_kernel(load, segment.p_paddr, MAX(segment.p_memsz, segment.p_filesz)) < 0 ||
		    read_kernel(load, ram_at(&load->vm->ram, segment.p_paddr, segment.p_filesz),
		                segment.p_filesz, segment.p_offset) < 0)
			return -1;
	}
	if (elf.e_entry < EXTENDED_RAM || elf.e_entry >= load->kernel_end)
		return fail(load->error, "%s starts outside its own code; give -k a vmlinux or a bzImage",
		            path);
	load->header = (struct setup_header){
		.boot_flag = BOOT_FLAG,
		.header = HEADER_MAGIC,
		.version = PROTOCOL_WITH_INIT_SIZE,
		.initrd_addr_max = INT32_MAX,
		.cmdline_size = COMMAND_LINE_MAX,
	};
	entry_long_mode(load->vm, elf.e_entry);
	return 0;
}

static int load_flat_binary(const struct load *load)
{
	const struct boot_image *image = load->image;
	uint64_t size = boot_file_size(image->kernel);

	if (image->initrd >= 0 || image->params || size > ACPI_TABLES - FLAT_BINARY)
		return fail(load->error,
		            "%s is not a whole bzImage or vmlinux, and a flat binary takes no -i or -p "
		            "and at most %d KiB; check the file",
		            image->kernel_path, (ACPI_TABLES - FLAT_BINARY) >> 10);
	diag(load->verbosity, DIAG_WARNING, "%s is not a bzImage or an ELF file; running it as a flat binary",
	     image->kernel_path);
	entry_real_mode(load->vm);
	return read_kernel(load, ram_at(&load->vm->ram, FLAT_BINARY, size), size, 0);
}

static int load_initrd(struct load *load)
{
	const struct boot_image *image = load->image;
	const struct ram *ram = &load->vm->ram;
	uint64_t top = MIN(ram->regions[0].size, load->header.initrd_addr_max + UINT64_C(1));
	uint64_t size = boot_file_size(image->initrd), address = (top - size) / GUEST_PAGE * GUEST_PAGE;
	/* Linux unpacks it into a file system that may take half of the memory left over. */
	uint64_t comfortable = load->kernel_end + 3 * size;

	if (size > top || address < load->kernel_end)
		return fail(load->error, "the initrd %s (%" PRIu64 " MiB) does not fit beside the kernel; %s",
		            image->initrd_path, howmany(size, MIB),
		            top < ram->regions[0].size ? "make it smaller" : "raise --mem");
	if (comfortable > ram->regions[0].size && ram->count == 1)
		diag(load->verbosity, DIAG_WARNING,
		     "there may be no room to unpack %s; raise --mem to %" PRIu64, image->initrd_path,
		     howmany(comfortable, MIB));
	load->header.ramdisk_image = address;
	load->header.ramdisk_size = size;
	return boot_file_read(image->initrd, image->initrd_path, ram_at(ram, address, size), size, 0,
	                      load->error);
}

static void add_range(struct boot_params *params, uint64_t start, uint64_t end, uint32_t type)
{
	params->e820_table[params->e820_entries++] = (struct boot_e820_entry){ start, end - start, type };
}

static int describe_machine(struct load *load)
{
	const struct ram *ram = &load->vm->ram;
	struct boot_params *params = ram_at(ram, BOOT_PARAMS, sizeof(*params));
	char *command_line = ram_at(ram, BOOT_COMMAND_LINE, COMMAND_LINE_MAX + 1);

	if (command_line_make(load->machine, load->image, command_line,
	                      MIN(load->header.cmdline_size, COMMAND_LINE_MAX), load->error) < 0 ||
	    (load->image->initrd >= 0 && load_initrd(load) < 0))
		return -1;
	params->hdr = load->header;
	params->hdr.type_of_loader = LOADER_UNREGISTERED;
	params->hdr.cmd_line_ptr = BOOT_COMMAND_LINE;
	params->acpi_rsdp_addr = ACPI_TABLES;
	add_range(params, 0, BASE_RAM_END, E820_RAM);
	add_range(params, BASE_RAM_END, EXTENDED_RAM, E820_RESERVED);
	for (const struct ram_region *region = ram->regions; region < ram->regions + ram->count; region++)
		add_range(params, MAX(region->address, EXTENDED_RAM), region->address + region->size,
		          E820_RAM);
	return 0;
}

const struct kernel_kind platform_kernel = {
	.name = "bzImage",
	.installed = "guest/bzImage",
	.nearby = { "./bzImage", "arch/x86/boot/bzImage", "../../arch/x86/boot/bzImage" },
	.help = "a bzImage, an ELF vmlinux or a flat binary (default ours)",
	.is_linux = boot_file_is_bzimage,
};

int platform_load_kernel(struct machine *machine, const struct boot_image *image, enum diag_level verbosity,
                         struct error *error)
{
	struct load load = {
		.machine = machine, .vm = machine->vm, .verbosity = verbosity, .image = image, .error = error
	};
	struct boot_params start = { 0 };
	int result;

	if (read_kernel(&load, &start, MIN(sizeof(start), boot_file_size(image->kernel)), 0) < 0)
		return -1;
	if (boot_file_compression(&start))
		return fail(error, "the kernel %s is compressed with %s; unpack it first", image->kernel_path,
		            boot_file_compression(&start));
	if (boot_file_is_arm64_image(&start))
		return fail(error, "%s is an arm64 kernel, and this host is x86-64; give -k a bzImage",
		            image->kernel_path);
	acpi_write_tables(machine->vm);
	if (!memcmp(&start, ELFMAG, SELFMAG))
		result = load_elf(&load);
	else if (boot_file_is_bzimage(&start))
		result = load_bzimage(&load, &start.hdr);
	else
		return load_flat_binary(&load);
	return result < 0 ? -1 : describe_machine(&load);
}
