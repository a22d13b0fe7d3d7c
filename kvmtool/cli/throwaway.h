/* A clone that cannot outlive this process, however that ends. */
#pragma once

#include <stdint.h>

#include "family/home.h"

struct throwaway {
	char name[NAME_SIZE];
	int guard; /* a socket to the process that ends the clone when this closes; or -1 */
};

/* Call it before starting a thread. `deadline` is by now_ns(); past it the error's code is ETIMEDOUT. */
int throwaway_make(struct throwaway *clone, const char *source, int64_t deadline, struct error *error);

/* Returns once the clone has ended. Any clones of its own end soon after. With no guard it does nothing. */
void throwaway_end(struct throwaway *clone);
