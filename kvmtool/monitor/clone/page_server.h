/*
 * A frozen child of a resettable clone. It has RAM as it was at the fork, sharing every page, and hands a
 * page over the first time that a reset needs it. It ends with the clone.
 */
#pragma once

#include "core/snapshot.h"

/* Before the clone has threads or KVM objects, or has changed its RAM. Returns the socket to the child. */
int page_server_start(const struct ram *ram, struct error *error);

/* The `fetch` of a struct page_source whose context points to that socket. */
int page_server_fetch(void *socket, const uint32_t *pages, size_t count, uint8_t *to, struct error *error);
