/* Threads that share CPUs each hold a pattern in the vector registers while they yield to another. */
#include <err.h>
#include <stdint.h>
#include <string.h>

#include "vector_registers.h"
#include "workload.h"

static void hold(unsigned int thread, unsigned long number)
{
	struct registers given = { .scalar = number << 8 | thread }, found = { 0 };

	for (uint64_t i = 0; i < sizeof(given.vectors) / sizeof(given.vectors[0]); i++)
		given.vectors[i] = given.scalar << 8 | i;
	yield_holding(&given, &found);
	if (memcmp(&given, &found, sizeof(given)) != 0)
		errx(1, "thread %u lost its registers", thread);
}

int main(void)
{
	workload_run(3, hold);
	return 0;
}
