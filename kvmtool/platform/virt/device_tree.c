#include "platform/virt/device_tree.h"

#include <inttypes.h>
#include <libfdt.h>
#include <sys/random.h>

#include "base/util.h"
#include "devices/uart.h"
#include "platform/virt/layout.h"
#include "protocol/fork_port_abi.h"

#define CELLS(tree, name, ...)                                                                               \
	put_cells(tree, name, (const uint32_t[]){ __VA_ARGS__ },                                             \
	          ARRAY_SIZE(((const uint32_t[]){ __VA_ARGS__ })))
/* For a literal, which may be several strings with NULs between them. */
#define STRINGS(tree, name, text) put(tree, name, text, sizeof(text))
#define WIDE(number) (uint32_t)((uint64_t)(number) >> 32), (uint32_t)(number)

enum { PHANDLE_GIC = 1, PHANDLE_ITS, PHANDLE_CLOCK };

/* An interrupt's three cells are its kind, its number among those, and its trigger. */
enum { SPI, PPI };
enum { RISING_EDGE = 1, HIGH_LEVEL = 4 };
enum { PPI_SECURE_TIMER = 13, PPI_PHYSICAL_TIMER = 14, PPI_VIRTUAL_TIMER = 11, PPI_HYPERVISOR_TIMER = 10 };

enum { PCI_SPACE_PORTS = 0x1000000, PCI_SPACE_MEMORY = 0x2000000, PCI_REQUESTERS = 0x100 };
enum { UART_REGISTERS = 8, UART_CLOCK_HZ = 1843200, BUS_CLOCK_HZ = 24000000, VMGENID_SIZE = 16 };
enum { MOST_CELLS = 16, RNG_SEED_SIZE = 32 };

/* The first failure sticks. */
struct tree {
	void *blob;
	int failure;
};

static void note(struct tree *tree, int result)
{
	if (result < 0 && !tree->failure)
		tree->failure = result;
}

static void put(struct tree *tree, const char *name, const void *value, size_t size)
{
	note(tree, fdt_property(tree->blob, name, value, (int)size));
}

static void put_flag(struct tree *tree, const char *name)
{
	put(tree, name, "", 0);
}

static void put_cells(struct tree *tree, const char *name, const uint32_t *values, size_t count)
{
	fdt32_t cells[MOST_CELLS];

	for (size_t i = 0; i < count; i++)
		cells[i] = cpu_to_fdt32(values[i]);
	put(tree, name, cells, count * sizeof(*cells));
}

static void begin(struct tree *tree, const char *name)
{
	note(tree, fdt_begin_node(tree->blob, name));
}

static void begin_at(struct tree *tree, const char *kind, uint64_t address)
{
	char name[48];

	snprintf(name, sizeof(name), "%s@%" PRIx64, kind, address);
	begin(tree, name);
}

static void begin_device(struct tree *tree, const char *kind, uint64_t address, uint64_t size)
{
	begin_at(tree, kind, address);
	CELLS(tree, "reg", WIDE(address), WIDE(size));
}

static void end(struct tree *tree)
{
	note(tree, fdt_end_node(tree->blob));
}

static void count_cells(struct tree *tree, uint32_t of_address, uint32_t of_size)
{
	CELLS(tree, "#address-cells", of_address);
	CELLS(tree, "#size-cells", of_size);
}

static void describe_chosen(struct tree *tree, const struct chosen *chosen)
{
	begin(tree, "chosen");
	put(tree, "bootargs", chosen->command_line, strlen(chosen->command_line) + 1);
	STRINGS(tree, "stdout-path", "serial0");
	if (chosen->initrd_end > chosen->initrd_start) {
		CELLS(tree, "linux,initrd-start", WIDE(chosen->initrd_start));
		CELLS(tree, "linux,initrd-end", WIDE(chosen->initrd_end));
	}
	/* The BARs have their addresses already. */
	CELLS(tree, "linux,pci-probe-only", 1);
	CELLS(tree, "kaslr-seed", WIDE(0));
	put(tree, "rng-seed", (uint8_t[RNG_SEED_SIZE]){ 0 }, RNG_SEED_SIZE);
	end(tree);
}

static void describe_cpus(struct tree *tree, unsigned int count)
{
	begin(tree, "cpus");
	count_cells(tree, 1, 0);
	for (unsigned int i = 0; i < count; i++) {
		begin_at(tree, "cpu", cpu_affinity(i));
		STRINGS(tree, "device_type", "cpu");
		STRINGS(tree, "compatible", "arm,armv8");
		STRINGS(tree, "enable-method", "psci");
		CELLS(tree, "reg", cpu_affinity(i));
		end(tree);
	}
	end(tree);

	begin(tree, "psci");
	STRINGS(tree, "compatible", "arm,psci-1.0\0arm,psci-0.2");
	STRINGS(tree, "method", "hvc");
	end(tree);

	begin(tree, "timer");
	STRINGS(tree, "compatible", "arm,armv8-timer");
	CELLS(tree, "interrupts", PPI, PPI_SECURE_TIMER, HIGH_LEVEL, PPI, PPI_PHYSICAL_TIMER, HIGH_LEVEL, PPI,
	      PPI_VIRTUAL_TIMER, HIGH_LEVEL, PPI, PPI_HYPERVISOR_TIMER, HIGH_LEVEL);
	put_flag(tree, "always-on");
	end(tree);
}

static void describe_gic(struct tree *tree, unsigned int cpus)
{
	begin_at(tree, "interrupt-controller", GIC_DISTRIBUTOR_ADDRESS);
	STRINGS(tree, "compatible", "arm,gic-v3");
	CELLS(tree, "reg", WIDE(GIC_DISTRIBUTOR_ADDRESS), WIDE(GIC_DISTRIBUTOR_SIZE),
	      WIDE(GIC_REDISTRIBUTORS_ADDRESS), WIDE(cpus * GIC_REDISTRIBUTOR_SIZE));
	put_flag(tree, "interrupt-controller");
	CELLS(tree, "#interrupt-cells", 3);
	CELLS(tree, "phandle", PHANDLE_GIC);
	count_cells(tree, 2, 2);
	put_flag(tree, "ranges");

	begin_device(tree, "msi-controller", GIC_ITS_ADDRESS, GIC_ITS_SIZE);
	STRINGS(tree, "compatible", "arm,gic-v3-its");
	put_flag(tree, "msi-controller");
	CELLS(tree, "#msi-cells", 1);
	CELLS(tree, "phandle", PHANDLE_ITS);
	end(tree);
	end(tree);
}

static void describe_uarts(struct tree *tree)
{
	char alias[16], path[32];

	for (unsigned int i = 0; i < UART_COUNT; i++) {
		begin_device(tree, "serial", UART_ADDRESS + i * UART_STRIDE, UART_REGISTERS);
		STRINGS(tree, "compatible", "ns16550a");
		CELLS(tree, "interrupts", SPI, UART_FIRST_SPI + i, RISING_EDGE);
		CELLS(tree, "clock-frequency", UART_CLOCK_HZ);
		end(tree);
	}
	begin(tree, "aliases");
	for (unsigned int i = 0; i < UART_COUNT; i++) {
		snprintf(alias, sizeof(alias), "serial%u", i);
		put(tree, alias, path,
		    snprintf(path, sizeof(path), "/serial@%x", UART_ADDRESS + i * UART_STRIDE) + 1);
	}
	end(tree);
}

static void describe_small_devices(struct tree *tree)
{
	begin(tree, FORK_PAGE_NODE);
	STRINGS(tree, "compatible", FORK_PAGE_COMPATIBLE);
	CELLS(tree, "reg", WIDE(FORK_PAGE_ADDRESS), WIDE(FORK_PAGE_SIZE));
	end(tree);

	/* Linux binds no PrimeCell device that lacks a clock. */
	begin(tree, "clock");
	STRINGS(tree, "compatible", "fixed-clock");
	CELLS(tree, "#clock-cells", 0);
	CELLS(tree, "clock-frequency", BUS_CLOCK_HZ);
	CELLS(tree, "phandle", PHANDLE_CLOCK);
	end(tree);

	begin_device(tree, "rtc", RTC_ADDRESS, RTC_SIZE);
	STRINGS(tree, "compatible", "arm,pl031\0arm,primecell");
	CELLS(tree, "clocks", PHANDLE_CLOCK);
	STRINGS(tree, "clock-names", "apb_pclk");
	end(tree);

	begin_device(tree, "pvpanic", PVPANIC_ADDRESS, PVPANIC_SIZE);
	STRINGS(tree, "compatible", "qemu,pvpanic-mmio");
	end(tree);

	begin_device(tree, "vmgenid", VMGENID_ADDRESS, VMGENID_SIZE);
	STRINGS(tree, "compatible", "microsoft,vmgenid");
	CELLS(tree, "interrupts", SPI, VMGENID_SPI, RISING_EDGE);
	end(tree);
}

static void describe_pci(struct tree *tree)
{
	begin_device(tree, "pci", PCI_CONFIG_ADDRESS, PCI_CONFIG_SIZE);
	STRINGS(tree, "compatible", "pci-host-ecam-generic");
	STRINGS(tree, "device_type", "pci");
	count_cells(tree, 3, 2);
	CELLS(tree, "bus-range", 0, 0);
	CELLS(tree, "ranges", PCI_SPACE_PORTS, WIDE(0), WIDE(PCI_PORTS_ADDRESS), WIDE(PCI_PORTS_SIZE),
	      PCI_SPACE_MEMORY, WIDE(PCI_MEMORY_ADDRESS), WIDE(PCI_MEMORY_ADDRESS),
	      WIDE(PCI_MEMORY_WINDOW_SIZE));
	CELLS(tree, "msi-map", 0, PHANDLE_ITS, 0, PCI_REQUESTERS);
	put_flag(tree, "dma-coherent");
	end(tree);
}

static void describe_machine(struct tree *tree, const struct vm *vm, const struct chosen *chosen)
{
	note(tree, fdt_create(tree->blob, TREE_SIZE));
	note(tree, fdt_finish_reservemap(tree->blob));
	begin(tree, "");
	STRINGS(tree, "compatible", "linux,dummy-virt");
	STRINGS(tree, "model", "HyperFork");
	count_cells(tree, 2, 2);
	CELLS(tree, "interrupt-parent", PHANDLE_GIC);
	describe_chosen(tree, chosen);

	begin_device(tree, "memory", USABLE_RAM_ADDRESS,
	             RAM_ADDRESS + ram_size(&vm->ram) - USABLE_RAM_ADDRESS);
	STRINGS(tree, "device_type", "memory");
	end(tree);

	describe_cpus(tree, vm->vcpu_count);
	describe_gic(tree, vm->vcpu_count);
	describe_uarts(tree);
	describe_small_devices(tree);
	describe_pci(tree);
	end(tree);
	note(tree, fdt_finish(tree->blob));
}

static int fill_seed(void *blob, const char *name, struct error *error)
{
	int size = 0;
	void *seed = fdt_getprop_w(blob, fdt_path_offset(blob, "/chosen"), name, &size);

	return getrandom(seed, size, 0) == size ? 0 : fail_errno(error, "cannot draw the guest's %s", name);
}

int device_tree_write(struct vm *vm, const struct chosen *chosen, const struct boot_image *image,
                      struct error *error)
{
	struct tree tree = { ram_at(&vm->ram, TREE_ADDRESS, TREE_SIZE), 0 };

	describe_machine(&tree, vm, chosen);
	if (tree.failure)
		return fail(error, "cannot make the device tree: %s", fdt_strerror(tree.failure));
	if (image->tree_dump >= 0 &&
	    write(image->tree_dump, tree.blob, fdt_totalsize(tree.blob)) != (ssize_t)fdt_totalsize(tree.blob))
		return fail_errno(error, "cannot write the device tree to %s", image->tree_dump_path);
	return fill_seed(tree.blob, "kaslr-seed", error) < 0 ? -1 : fill_seed(tree.blob, "rng-seed", error);
}
