/* The parts of an x86 machine's map that KVM and the CPU fix. Plain macros, since the DSDT includes them. */
#pragma once

#define LAPIC_ADDRESS 0xfee00000
/* Three pages that VMX needs for real mode. They must not be RAM. */
#define VMX_TSS_ADDRESS 0xfffbd000
/* KVM has the LAPICs, and leaves an IOAPIC with this many pins to the platform. */
#define IOAPIC_PINS 24
