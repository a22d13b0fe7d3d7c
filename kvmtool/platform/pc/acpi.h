#pragma once

struct vm;

/* Describes a hardware-reduced ACPI machine at ACPI_TABLES. Its devices are in dsdt.asl. */
void acpi_write_tables(struct vm *vm);
