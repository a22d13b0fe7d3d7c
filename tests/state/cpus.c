/* Scenarios with several CPUs. */
#include <cpuid.h>

#include "guest.h"
#include "protocol/fork_port_abi.h"

enum { HALTED, TALKING, AFTER_INIT, UNTOUCHED };

static volatile uint64_t signs_of_life[CPUS_MAX];
static volatile bool go;

static void start_cpu(uint32_t cpu, void (*function)(uint32_t cpu))
{
	apic_send(cpu, IPI_INIT);
	send_startup(cpu, function);
}

static void await_life(uint32_t cpu)
{
	while (!signs_of_life[cpu])
		__builtin_ia32_pause();
}

static void show_life(uint32_t cpu)
{
	signs_of_life[cpu] = 1;
}

static void start_the_rest(void)
{
	report("started_before", signs_of_life[AFTER_INIT] + signs_of_life[UNTOUCHED]);
	send_startup(AFTER_INIT, show_life);
	start_cpu(UNTOUCHED, show_life);
	await_life(AFTER_INIT);
	await_life(UNTOUCHED);
	report("started_after", signs_of_life[AFTER_INIT] + signs_of_life[UNTOUCHED]);
}

static void talk(uint32_t cpu)
{
	(void)cpu;
	await_life(HALTED);
	answer_with(start_the_rest);
}

/* Four CPUs, each in another state. Nothing ever wakes the first. */
SCENARIO(mp_state)
{
	apic_enable(true);
	apic_send(AFTER_INIT, IPI_INIT);
	start_cpu(TALKING, talk);
	show_life(HALTED);
	__asm__ volatile("hlt");
	report("woke_from_halt", 1);
	say("\n");
}

/* A sign of life is three bytes: the CPU's number on its stack, in its APIC and in its CPUID. */
static void identify_when_woken(uint32_t cpu)
{
	uint32_t a, b, c, d;

	show_life(cpu);
	while (!go)
		__asm__ volatile("sti; hlt; cli" ::: "memory");
	__cpuid(1, a, b, c, d);
	signs_of_life[cpu] = cpu << 16 | apic_read(APIC_ID) << 8 | b >> 24;
}

static void wake_all(void)
{
	go = true;
	for (uint32_t cpu = 1; cpu < CPUS_MAX; cpu++) {
		apic_send(cpu, VECTOR_A);
		while (signs_of_life[cpu] == 1)
			__builtin_ia32_pause();
		report_nth("cpu", cpu, signs_of_life[cpu]);
	}
}

SCENARIO(all_cpus)
{
	apic_enable(true);
	for (uint32_t cpu = 1; cpu < CPUS_MAX; cpu++)
		start_cpu(cpu, identify_when_woken);
	for (uint32_t cpu = 1; cpu < CPUS_MAX; cpu++)
		await_life(cpu);
	answer_with(wake_all);
}

static volatile uint32_t answers[2];
static volatile bool arrived[2];

static void fork_with_the_other(uint32_t cpu)
{
	uint32_t answer = REQUEST_FORK;

	arrived[cpu] = true;
	while (!arrived[!cpu])
		continue;
	__asm__ volatile("inl %%dx, %%eax" : "+a"(answer) : "c"(1), "d"(REQUEST_PORT) : "memory");
	answers[cpu] = answer;
	show_life(cpu);
}

SCENARIO(two_forks)
{
	apic_enable(true);
	start_cpu(1, fork_with_the_other);
	fork_with_the_other(0);
	await_life(1);
	report("first", answers[0]);
	report("second", answers[1]);
	say("\n");
}

static void spin(uint32_t cpu)
{
	for (;;)
		signs_of_life[cpu]++;
}

/* Neither CPU makes an exit until the generation ID shows that this is a clone. */
SCENARIO(spin)
{
	const volatile uint64_t *id = (volatile uint64_t *)VMGENID_ADDRESS;
	uint64_t original = *id, spins;

	apic_enable(true);
	start_cpu(1, spin);
	say("ready\n");
	while (*id == original)
		continue;
	for (spins = signs_of_life[1]; signs_of_life[1] == spins;)
		continue;
	say("both spin\n");
}
