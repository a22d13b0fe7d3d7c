/* A clone that cannot outlive this process, however that ends, since its keeper knows us as its owner. */
#pragma once

#include <jansson.h>

#include "family/record.h"

struct throwaway {
	struct record record; /* its name is empty unless the clone is there */
	int ownership;
};

/* `more` has further keys for the fork request. `deadline` is by now_ns(); past it the error's code is
 * ETIMEDOUT. */
int throwaway_make(struct throwaway *clone, int home, const char *source, json_t *more, int64_t deadline,
                   struct error *error);

/* Returns once the clone has ended. Any clones of its own end soon after. It does nothing to a zeroed one. */
void throwaway_end(struct throwaway *clone, int home);
