/* From a saved file or a migration's stream to a VM. */
#pragma once

#include "family/home.h"
#include "monitor/clone/working_set.h"
#include "monitor/saved/state.h"
#include "protocol/saved_file.h"
#include "protocol/saved_stream.h"

struct restoring {
	/* The caller's choices */
	bool verify_afresh;
	bool as_template;

	struct plan plan;
	struct saved_file file; /* for a stream, the file that its disks are written to, or -1 */
	bool is_stream;

	/* From a file */
	struct archive state;
	struct working_set working_set;
	bool *holes;

	/* From a stream */
	struct incoming stream;
	char name[NAME_SIZE];
};

/*
 * In the command's process, and without KVM. It checks a file, or reads the start of a stream, and adds the
 * devices to `bus`. `grants` lacks the disks' file, and `home` may be -1. Answers go to a copy of stdout.
 */
int restoring_open(struct restoring *restoring, const struct input *input, int home, struct grants *grants,
                   struct virtio_bus *bus, struct error *error);

/*
 * The rest is for the VM's process. For a file, restoring_map_file() comes before vm_create(), and
 * restoring_load() after plan_adopt().
 */
int restoring_map_file(struct monitor *monitor, struct restoring *restoring, struct error *error);
int restoring_load(struct monitor *monitor, struct restoring *restoring, struct error *error);

/* Fills RAM and the disks from a stream, and loads the state. It gives up if `launcher` closes. */
int restoring_receive(struct monitor *monitor, struct restoring *restoring, int launcher,
                      struct error *error);

/* Tells the sender of a stream that the VM runs, and closes what was read. */
void restoring_finish(struct restoring *restoring);

/* Fails with the archive's error, or if it has bytes left over. */
int restoring_check_archive(const struct restoring *restoring, struct archive *archive, struct error *error);
