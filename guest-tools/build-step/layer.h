#pragma once

#include <stdio.h>

/* Writes an overlay's upper folder as an OCI layer: a pax archive, in which whiteouts stand for deletions. */
void layer_write(const char *folder, FILE *archive);
