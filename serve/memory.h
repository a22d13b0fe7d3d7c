#pragma once

#include <stdlib.h>

#include "base/diag.h"

/* Takes what an allocation returned. The guards end the VMs of a server that dies here. */
static inline void *must_have(void *memory)
{
	if (!memory)
		die(EXIT_FATAL, "out of memory; free some, or lower --concurrency");
	return memory;
}

/* Zeroed. */
static inline void *allocate(size_t size)
{
	return must_have(calloc(1, size));
}
