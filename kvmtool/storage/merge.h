/* What is in a journal's folder, and the merge of that into the image. It can be repeated after a crash. */
#pragma once

#include "storage/image.h"

#define LAYER_SUFFIX ".layer"
#define UNCOMMITTED_SUFFIX ".new"

/* Sets room aside for the stamp, if there is any. The host's disk may be full by the first flush. */
void merge_reserve_stamp(int folder);

/* Records the state of the image that the folder's layers go on top of. `lock` is for io_sync(). */
int merge_stamp(int folder, const struct image *image, pthread_mutex_t *lock);

/* Errs on the side of yes. */
bool merge_is_due(int folder);

/* Leaves the folder empty. `path` is its name, for messages. */
int merge_folder(int folder, const char *path, const struct image *image, struct error *error);
