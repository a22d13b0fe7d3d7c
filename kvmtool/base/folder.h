#pragma once

/*
 * Calls `visit` with each name in the folder that matches the fnmatch(3) pattern, in natural order: "2" comes
 * before "10". A visit may change the name's bytes, and the folder. Stops at the first visit that returns -1.
 * Returns -1 then, or if the folder cannot be read, with errno set.
 */
int folder_scan(int folder, const char *pattern, int (*visit)(int folder, char *name, void *context),
                void *context);
