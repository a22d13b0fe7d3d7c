/* Descriptor tables, interrupt gates and the way into ring 3. */
#include "guest.h"

enum { TYPE_LOCAL = 0x82, TYPE_TASK = 0x89, TYPE_GATE = 0x8e, PAGE_USER = 4, PAGE_SIZE = 4096 };

void gate_nmi(void), gate_protection(void), gate_a(void), gate_b(void);

volatile uint64_t interrupts_taken[256];
void (*nmi_handler)(void);

static uint64_t idt[256][2], ldt[2];
static uint64_t gdt[LOCAL / 8 + 2] = {
	[KERNEL_CODE / 8] = 0x00af9b000000ffff,
	[KERNEL_DATA / 8] = 0x00cf93000000ffff,
	[USER_CODE / 8] = 0x00affb000000ffff,
	[USER_DATA / 8] = 0x00cff3000000ffff,
};

/* Ring 3 may use every port up to the console's. */
static struct task_state {
	uint8_t stacks[102];
	uint16_t bitmap_offset;
	uint8_t denied_ports[UART0_PORT / 8 + 2];
} task = { .bitmap_offset = offsetof(struct task_state, denied_ports) };

static void set_gate(unsigned int vector, void (*gate)(void))
{
	uint64_t address = (uintptr_t)gate;

	idt[vector][0] =
		address >> 16 << 48 | (uint64_t)TYPE_GATE << 40 | KERNEL_CODE << 16 | (address & 0xffff);
}

static void set_system_segment(unsigned int selector, uint64_t type, const void *base, size_t size)
{
	gdt[selector / 8] = type << 40 | (uintptr_t)base << 16 | (size - 1);
}

void build_tables(void)
{
	set_gate(VECTOR_NMI, gate_nmi);
	set_gate(VECTOR_PROTECTION, gate_protection);
	set_gate(VECTOR_A, gate_a);
	set_gate(VECTOR_B, gate_b);
	set_system_segment(TASK, TYPE_TASK, &task, sizeof(task));
	set_system_segment(LOCAL, TYPE_LOCAL, ldt, sizeof(ldt));
}

void load_tables(void)
{
	const struct table_pointer global = { sizeof(gdt) - 1, (uintptr_t)gdt };
	const struct table_pointer interrupts = { sizeof(idt) - 1, (uintptr_t)idt };

	__asm__ volatile("lgdt %0; lidt %1" : : "m"(global), "m"(interrupts) : "memory");
}

void load_task_and_local_table(void)
{
	__asm__ volatile("ltr %w0; lldt %w1" : : "r"(TASK), "r"(LOCAL) : "memory");
}

/* A scenario sends the end of interrupt itself, if it wants one. */
void on_interrupt(unsigned int vector)
{
	interrupts_taken[vector]++;
	if (vector == VECTOR_NMI && nmi_handler)
		nmi_handler();
}

/* The whole guest is in the first large page, which the first entry of each of three tables leads to. */
void enter_user_mode(void (*function)(void))
{
	for (uintptr_t level = 0; level < 3; level++)
		*(volatile uint64_t *)(BOOT_PAGE_TABLES + level * PAGE_SIZE) |= PAGE_USER;
	SET(cr3, BOOT_PAGE_TABLES);
	load_task_and_local_table();
	__asm__ volatile("mov %%rsp, %%rax; push %0; push %%rax; pushf; push %1; push %2; iretq"
	                 :
	                 : "i"(USER_DATA), "i"(USER_CODE), "r"(function)
	                 : "rax", "memory");
	__builtin_unreachable();
}
