/*
 * Keeps a store's layers few. Frozen layers never change, since clones read them, so several are copied into
 * a new one. Each write pays for a piece of that: an idle VM does none of it, and a fork never does.
 */
#pragma once

#include "storage/store.h"

/* Makes a layer of the kind that this store needs, but does not put it in the store. */
struct layer *store_new_layer(struct store *store);

/* Before a new layer goes on top: makes room for it, and may begin a compaction. */
int compaction_prepare(struct store *store);

/* After a write of `size` bytes. A compaction that fails is dropped, and begun again with the next layer. */
void compaction_advance(struct store *store, uint64_t size);

/* Frees the space that the compaction under way has taken. Returns whether there was one. */
bool compaction_abandon(struct store *store);

/* Whether the next write might finish a compaction, which in a journal is then committed. */
bool compaction_may_end(const struct store *store);
