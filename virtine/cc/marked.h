/*
 * What the code that virtine-cc generates has in common with its two runtimes, marked_host.c and
 * marked_guest.c. The same objects are linked once with each. This comes before any line of the user's, so
 * it includes nothing.
 */
#pragma once
#pragma GCC visibility push(hidden)

/* An argument, or the room for the result. */
struct virtine__part {
	const void *at; /* NULL stays NULL */
	unsigned long count, item_size;
	int comes_back;
};

/* In the section "virtine_entries" there is one for each marked function. */
struct virtine__entry {
	unsigned long id;
	void (*call)(void **parts);
};

extern const int virtine__is_guest;

/* Makes the call in a VM. If it fails, no part is changed. */
void virtine__cross(const char *name, unsigned long id, const struct virtine__part *parts,
                    unsigned long count);

/*
 * The guest's input is this, `count` times a struct virtine__layout, and then the parts' bytes. Its answer is
 * the bytes of those that come back, end to end.
 */
struct virtine__request {
	unsigned long size, id, count;
};

struct virtine__layout {
	unsigned long offset; /* 0 for NULL */
	unsigned long size, comes_back;
};

enum { VIRTINE__ALIGNMENT = 64 };

#pragma GCC visibility pop
