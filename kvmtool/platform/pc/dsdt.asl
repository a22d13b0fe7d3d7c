#include "platform/pc/layout.h"

#define UART(name, number, port, pin)                                       \
    Device (name) {                                                         \
        Name (_HID, EisaId ("PNP0501"))                                     \
        Name (_UID, number)                                                 \
        Name (_CRS, ResourceTemplate () {                                   \
            IO (Decode16, port, port, 1, 8)                                 \
            Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { pin } \
        })                                                                  \
    }

DefinitionBlock ("", "DSDT", 2, "HYPFRK", "LKVM", 1) {
    Name (_S5, Package () { SLEEP_TYPE_OFF, 0 })

    Scope (_SB) {
        UART (COM1, 0, UART0_PORT, UART0_PIN)
        UART (COM2, 1, UART1_PORT, UART1_PIN)
        UART (COM3, 2, UART2_PORT, UART2_PIN)
        UART (COM4, 3, UART3_PORT, UART3_PIN)

        Device (PCI0) {
            Name (_HID, EisaId ("PNP0A03"))
            Name (_UID, 0)
            Name (_CRS, ResourceTemplate () {
                WordBusNumber (ResourceProducer, MinFixed, MaxFixed, PosDecode, 0, 0, 0, 0, 1)
                IO (Decode16, PCI_ADDRESS_PORT, PCI_ADDRESS_PORT, 1, 8)
                WordIO (ResourceProducer, MinFixed, MaxFixed, PosDecode, EntireRange, 0,
                    PCI_PORTS_START, PCI_PORTS_LAST, 0, PCI_PORTS_SIZE)
                DWordMemory (ResourceProducer, PosDecode, MinFixed, MaxFixed, NonCacheable, ReadWrite, 0,
                    PCI_MEMORY_START, PCI_MEMORY_LAST, 0, PCI_MEMORY_WINDOW)
            })
        }

        Device (PANC) {
            Name (_HID, "QEMU0001")
            Name (_CRS, ResourceTemplate () { IO (Decode16, PVPANIC_PORT, PVPANIC_PORT, 1, 1) })
        }

        Device (VGEN) {
            Name (_HID, "HYFK0001")
            Name (_CID, "VM_Gen_Counter")
            Name (_DDN, "VM_Gen_Counter")
            Name (ADDR, Package () { VMGENID_ADDRESS, 0 })
        }

        Device (GED) {
            Name (_HID, "ACPI0013")
            Name (_CRS, ResourceTemplate () {
                Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { VMGENID_PIN }
            })
            Method (_EVT, 1) { Notify (VGEN, 0x80) }
        }
    }
}
