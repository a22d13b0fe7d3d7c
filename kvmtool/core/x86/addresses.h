/* What KVM and the CPU fix of an x86 machine's map. The PC's DSDT includes this too, hence the plain macros.
 */
#pragma once

#define LAPIC_ADDRESS 0xfee00000
/* Three pages that VMX needs for real mode. They must not be RAM. */
#define VMX_TSS_ADDRESS 0xfffbd000
/* KVM has the LAPICs, and leaves an IOAPIC with this many pins to the platform. */
#define IOAPIC_PINS 24
