/*
 * RAM as it was at a checkpoint. A frozen child of the clone has it as it was at the fork, sharing every
 * page, and hands over a page the first time that it is needed. The clone keeps that, and later checkpoints'
 * pages.
 */
#pragma once

#include "core/ram.h"

struct origin {
	int socket;
	uint8_t *copies; /* laid out as the RAM is */
	uint64_t *copied;
};

/* Before the clone has threads or KVM objects, or has changed its RAM. */
int origin_create(struct origin *origin, const struct ram *ram, struct error *error);

/* Sees that there is a copy of each page in ram->touched. */
int origin_fetch(struct origin *origin, const struct ram *ram, struct error *error);

/* Makes those pages' present contents their copies. */
void origin_advance(struct origin *origin, const struct ram *ram);

/* After origin_fetch(). Puts back those that differ from their copies, and returns how many did. */
size_t origin_restore(const struct origin *origin, struct ram *ram);
