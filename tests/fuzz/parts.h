/* The parts of a saved VM, as an input changes them before they are put together. */
#pragma once

#include "base/archive.h"
#include "fuzz.h"

enum part_name {
	PART_PLAN,
	PART_STATE,
	PART_WORKING_SET,
	PART_HOLES,   /* in a stream, the types of further empty frames */
	PART_EXTENTS, /* of a stream */
	PART_HEADER,  /* a file's sizes and sums, or the name and sizes in a stream's first frame */
	PART_WHOLE,   /* the start of the finished bytes, whose length changes in proportion to it */
	PARTS,
};

/* Notes where each field of an archive starts, from now until the next call. */
void parts_note_fields(enum part_name part);

/*
 * Applies those of the edits that are for this part. An edit is a byte with the part and what to do, the
 * number of a field counted back from 65,535 for the last, an offset from it, and up to 255 counted bytes.
 */
void parts_edit(enum part_name part, struct archive *bytes, struct feed edits);
