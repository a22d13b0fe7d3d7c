#include "platform/pc/acpi.h"

#include <assert.h>
#include <string.h>

#include "core/vm.h"
#include "dsdt.h"
#include "platform/pc/layout.h"

#define PACKED __attribute__((packed))
#define OEM_ID "HYPFRK"

enum { SPACE_SYSTEM_IO = 1, ACCESS_BYTE = 1, MADT_LAPIC = 0, MADT_IOAPIC = 1, LAPIC_ENABLED = 1 };
enum { BOOT_NO_VGA = 1 << 2, BOOT_NO_CMOS_RTC = 1 << 5 };
enum {
	NO_POWER_BUTTON = 1 << 4,
	NO_SLEEP_BUTTON = 1 << 5,
	HAS_RESET_REGISTER = 1 << 10,
	HW_REDUCED = 1 << 20
};

struct PACKED header {
	char signature[4];
	uint32_t length;
	uint8_t revision, checksum;
	char oem_id[6], oem_table_id[8];
	uint32_t oem_revision, creator_id, creator_revision;
};

struct PACKED address {
	uint8_t space, bit_width, bit_offset, access_size;
	uint64_t address;
};

struct PACKED rsdp {
	char signature[8];
	uint8_t checksum;
	char oem_id[6];
	uint8_t revision;
	uint32_t rsdt, length;
	uint64_t xsdt;
	uint8_t extended_checksum, reserved[3];
};

struct PACKED xsdt {
	struct header header;
	uint64_t fadt, madt;
};

struct PACKED fadt {
	struct header header;
	uint8_t fixed_hardware[73];
	uint16_t boot_flags;
	uint8_t reserved;
	uint32_t flags;
	struct address reset_register;
	uint8_t reset_value, arm_boot_flags[2], minor_version;
	uint64_t facs, dsdt;
	struct address fixed_blocks[8], sleep_control, sleep_status;
	uint64_t hypervisor_id;
};

static_assert(sizeof(struct fadt) == 276, "the FADT of ACPI 6");

struct PACKED madt {
	struct header header;
	uint32_t lapic_address, flags;
	struct PACKED madt_ioapic {
		uint8_t type, length, id, reserved;
		uint32_t address, first_pin;
	} ioapic;
	struct PACKED madt_lapic {
		uint8_t type, length, processor, id;
		uint32_t flags;
	} lapics[VCPU_MAX];
};

struct tables {
	struct rsdp rsdp;
	_Alignas(16) struct xsdt xsdt;
	_Alignas(16) struct fadt fadt;
	_Alignas(16) struct madt madt;
	_Alignas(16) uint8_t dsdt[sizeof(dsdt_aml_code)];
};

static_assert(ACPI_TABLES + sizeof(struct tables) <= VMGENID_ADDRESS, "the tables run into VMGENID");

#define ADDRESS_OF(table) (ACPI_TABLES + offsetof(struct tables, table))

static uint8_t checksum(const void *start, size_t size)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum -= ((const uint8_t *)start)[i];
	return sum;
}

static void seal(void *table, const char *signature, uint8_t revision, size_t length)
{
	struct header *header = table;

	*header = (struct header){ .length = length, .revision = revision, .oem_table_id = "LKVM" };
	memcpy(header->oem_id, OEM_ID, sizeof(header->oem_id));
	memcpy(header->signature, signature, sizeof(header->signature));
	header->checksum = checksum(table, length);
}

static struct address port(uint16_t number)
{
	return (struct address){ SPACE_SYSTEM_IO, 8, 0, ACCESS_BYTE, number };
}

static void write_fadt(struct fadt *fadt)
{
	*fadt = (struct fadt){
		.boot_flags = BOOT_NO_VGA | BOOT_NO_CMOS_RTC,
		.flags = HW_REDUCED | HAS_RESET_REGISTER | NO_POWER_BUTTON | NO_SLEEP_BUTTON,
		.reset_register = port(RESET_PORT),
		.reset_value = RESET_VALUE,
		.dsdt = ADDRESS_OF(dsdt),
		.sleep_control = port(SLEEP_CONTROL_PORT),
		.sleep_status = port(SLEEP_STATUS_PORT),
	};
	seal(fadt, "FACP", 6, sizeof(*fadt));
}

static void write_madt(struct madt *madt, unsigned int cpus)
{
	madt->lapic_address = LAPIC_ADDRESS;
	madt->ioapic = (struct madt_ioapic){ MADT_IOAPIC, sizeof(madt->ioapic), .address = IOAPIC_ADDRESS };
	for (unsigned int i = 0; i < cpus; i++)
		madt->lapics[i] =
			(struct madt_lapic){ MADT_LAPIC, sizeof(madt->lapics[i]), i, i, LAPIC_ENABLED };
	seal(madt, "APIC", 5, offsetof(struct madt, lapics) + cpus * sizeof(madt->lapics[0]));
}

void acpi_write_tables(struct vm *vm)
{
	struct tables *tables = ram_at(&vm->ram, ACPI_TABLES, sizeof(*tables));
	struct rsdp *rsdp = &tables->rsdp;

	memcpy(tables->dsdt, dsdt_aml_code, sizeof(tables->dsdt));
	write_fadt(&tables->fadt);
	write_madt(&tables->madt, vm->vcpu_count);
	tables->xsdt = (struct xsdt){ .fadt = ADDRESS_OF(fadt), .madt = ADDRESS_OF(madt) };
	seal(&tables->xsdt, "XSDT", 1, sizeof(tables->xsdt));
	*rsdp = (struct rsdp){
		.revision = 2,
		.length = sizeof(*rsdp),
		.xsdt = ADDRESS_OF(xsdt),
	};
	memcpy(rsdp->signature, "RSD PTR ", sizeof(rsdp->signature));
	memcpy(rsdp->oem_id, OEM_ID, sizeof(rsdp->oem_id));
	rsdp->checksum = checksum(rsdp, offsetof(struct rsdp, length));
	rsdp->extended_checksum = checksum(rsdp, sizeof(*rsdp));
}
