/* What a template shows of itself, in its record and in the reply that announces it. A live VM fills in its
 * pool. */
#pragma once

#include <jansson.h>
#include <stdint.h>

struct template_status {
	uint8_t is_template;
	int64_t freeze_ns;      /* 0 until the copy is done */
	uint64_t memory;        /* bytes of RAM that it holds */
	uint64_t written_pages; /* in its working set */
	uint32_t reports_left;
	uint32_t pool_size, pool_ready;
};

/* Adds the key "template" to `object` if the VM is one, or else "pool" and "pool_ready" if it has a pool. */
void template_status_describe(const struct template_status *status, json_t *object);
