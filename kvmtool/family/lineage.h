/*
 * Who forked whom: a file for each family, holding at each VM's serial number that of its source. Records
 * alone would not do, since a source's is replaced when its name is used again.
 */
#pragma once

#include "family/record.h"

#define LINEAGE_SUFFIX ".lineage"

/* `*fd` starts at -1; the file is made for the first clone. */
int lineage_add(int home, int *fd, const struct record *clone, uint32_t source, struct error *error);

/*
 * Reads the sources of `count` serials from that descriptor, for the caller to free; or returns NULL. Each
 * serial above 0 gets a lower one, whatever the file holds.
 */
uint32_t *lineage_read(int fd, uint32_t first, uint32_t count);

/* How many VMs the family has had. */
uint32_t lineage_count(int home, uint64_t family);

/* lineage_read() for all of them, whose number it sets. Returns NULL if the family has had no clone. */
uint32_t *lineage_read_all(int home, uint64_t family, uint32_t *count);

/* Lists the records of `top` and its descendants, oldest first. The caller frees `list->items`. */
int lineage_list_tree(int home, const struct record *top, struct record_list *list, struct error *error);
