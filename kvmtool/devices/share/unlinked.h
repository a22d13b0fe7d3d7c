/* An open file with no name is a program's scratch space, which source and clone must not share. */
#pragma once

#include "devices/share/fid.h"

/*
 * Comes before any change to the fid's file. If that was open at a fork and has no name, this VM's fids move
 * to a copy of it. Fails with a negative errno value, and then nothing has changed.
 */
int unlinked_make_private(struct session *session, const struct fid *fid);
