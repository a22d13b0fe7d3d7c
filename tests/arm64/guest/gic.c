/* The distributor, and each vCPU's redistributor and CPU interface. Tests may raise 0 to 3 and 56 to 63. */
#include "guest.h"

enum { CTLR = 0, IGROUPR = 0x80, ISENABLER = 0x100, ICENABLER = 0x180, ISPENDR = 0x200, ISACTIVER = 0x300 };
enum { IPRIORITYR = 0x400, ICFGR = 0xc00, IROUTER = 0x6000, SGI_FRAME = 0x10000, ENABLE_GROUP_1 = 0x12 };
enum { VIRTUAL_TIMER = 27, FIRST_SCRAMBLED_SPI = 48, NO_INTERRUPT = 1023 };

#define DISTRIBUTOR GIC_DISTRIBUTOR_ADDRESS

static uint64_t sgi_frame(void)
{
	return GIC_REDISTRIBUTORS_ADDRESS + this_cpu() * GIC_REDISTRIBUTOR_SIZE + SGI_FRAME;
}

void gic_prepare(void)
{
	write32(DISTRIBUTOR + CTLR, ENABLE_GROUP_1);
	write32(DISTRIBUTOR + IGROUPR + 4, UINT32_MAX);
}

/* SGIs 0 to 3 get a low priority, so that all else comes through while one of them is active. */
void gic_start(void)
{
	write32(sgi_frame() + IGROUPR, UINT32_MAX);
	write32(sgi_frame() + IPRIORITYR, 0x80808080);
	write32(sgi_frame() + ISENABLER, 1U << VIRTUAL_TIMER | 0xf);
	WRITE(icc_sre_el1, 1);
	WRITE(icc_pmr_el1, 0xf0);
	WRITE(icc_igrpen1_el1, 1);
}

/* Scrambles SGIs 8 to 15. */
uint64_t set_redistributor(uint64_t seed)
{
	write32(sgi_frame() + IPRIORITYR + 8, mix(seed, 1));
	write32(sgi_frame() + IPRIORITYR + 12, mix(seed, 2));
	write32(sgi_frame() + ICENABLER, 0xff00);
	write32(sgi_frame() + ISENABLER, mix(seed, 3) & 0xff00);
	return 0;
}

uint64_t digest_redistributor(uint64_t digest)
{
	digest = fold(digest, read32(sgi_frame() + IPRIORITYR + 8));
	digest = fold(digest, read32(sgi_frame() + IPRIORITYR + 12));
	return fold(digest, read32(sgi_frame() + ISENABLER));
}

uint64_t set_interface(uint64_t seed)
{
	WRITE(icc_pmr_el1, 0xf8 - seed % 8 * 8);
	WRITE(icc_bpr1_el1, 3 + seed % 2);
	return 0;
}

uint64_t digest_interface(uint64_t digest)
{
	return fold(fold(fold(digest, READ(icc_pmr_el1)), READ(icc_bpr1_el1)), READ(icc_rpr_el1));
}

/* Scrambles interrupts 48 to 55. */
uint64_t set_distributor(uint64_t seed)
{
	write32(DISTRIBUTOR + IPRIORITYR + FIRST_SCRAMBLED_SPI, mix(seed, 1));
	write32(DISTRIBUTOR + ICFGR + FIRST_SCRAMBLED_SPI / 4, mix(seed, 2) & 0xffff);
	write64(DISTRIBUTOR + IROUTER + FIRST_SCRAMBLED_SPI * 8, seed % 2);
	write32(DISTRIBUTOR + ICENABLER + 4, 0xff0000);
	write32(DISTRIBUTOR + ISENABLER + 4, mix(seed, 3) & 0xff0000);
	return 0;
}

uint64_t digest_distributor(uint64_t digest)
{
	digest = fold(digest, read32(DISTRIBUTOR + IPRIORITYR + FIRST_SCRAMBLED_SPI));
	digest = fold(digest, read32(DISTRIBUTOR + ICFGR + FIRST_SCRAMBLED_SPI / 4) & 0xffff);
	digest = fold(digest, read32(DISTRIBUTOR + IROUTER + FIRST_SCRAMBLED_SPI * 8));
	return fold(digest, read32(DISTRIBUTOR + ISENABLER + 4) & 0xff0000);
}

uint64_t raise_private(uint64_t number)
{
	write32(sgi_frame() + ISPENDR, 1U << number);
	return 0;
}

/* Aims it at this vCPU. The VMGENID's is only enabled, since that is the monitor's to raise. */
uint64_t raise_shared(uint64_t number)
{
	const uint32_t bit = 1U << (number - GIC_PRIVATE_INTERRUPTS);

	write64(DISTRIBUTOR + IROUTER + number * 8, this_cpu());
	write32(DISTRIBUTOR + ISENABLER + 4, bit);
	if (number != GIC_PRIVATE_INTERRUPTS + VMGENID_SPI)
		write32(DISTRIBUTOR + ISPENDR + 4, bit);
	return 0;
}

/* Acknowledges an interrupt, waiting for up to that many milliseconds, and leaves it active. */
uint64_t hold_interrupt(uint64_t milliseconds)
{
	const uint64_t deadline = read_counter(0) + counter_hz(0) * milliseconds / 1000;
	uint64_t number;
	bool is_late;

	do {
		is_late = read_counter(0) > deadline;
		/* KVM brings the CPU interface up to date at an exit. */
		read32(DISTRIBUTOR + CTLR);
		number = READ(icc_iar1_el1);
	} while (number == NO_INTERRUPT && !is_late);
	if (number == VIRTUAL_TIMER)
		WRITE(cntv_ctl_el0, 0);
	return number;
}

/* Answers whether it was active, if it is a private one. */
uint64_t end_interrupt(uint64_t number)
{
	const bool was_active =
		number < GIC_PRIVATE_INTERRUPTS && read32(sgi_frame() + ISACTIVER) >> number & 1;

	WRITE(icc_eoir1_el1, number);
	return was_active;
}

uint64_t take_interrupt(uint64_t milliseconds)
{
	const uint64_t number = hold_interrupt(milliseconds);

	if (number != NO_INTERRUPT)
		end_interrupt(number);
	return number;
}
