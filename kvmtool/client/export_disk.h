#pragma once

#include "base/error.h"

/* Writes a live VM's disk, as it is at this moment, to a new file. A failure leaves no file. */
int export_disk(int home, const char *name, long index, const char *path, struct error *error);
