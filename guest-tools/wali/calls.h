/* The functions that a module imports from "wali", and what each argument is. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_ARGUMENTS = 6 };

enum argument_kind {
	ARG_NONE,
	/* Signed, and as wide as the import declares it. */
	ARG_NUMBER,
	/* 32 bits: a size, or an address that the call's own function checks. */
	ARG_UNSIGNED,
	/* Points to `value` bytes, laid out as the kernel has them. */
	ARG_OBJECT,
	/* Points to elements of `value` bytes, which another argument counts. */
	ARG_ARRAY,
	/* Those above are plain: they need no copy, and keep their places. */

	/* `value`, which the kernel wants and the module does not pass. */
	ARG_CONSTANT,
	ARG_FD_SET,
	/* Points to a buffer, whose socklen_t the next argument points to. */
	ARG_SIZED,
	ARG_SIZE_OF_SIZED,
	/* The rest are converted. */
	ARG_OPEN_FLAGS,
	ARG_STAT,
	ARG_IOVECS,
	ARG_MESSAGE_TO_SEND,
	ARG_MESSAGE_TO_FILL,
	ARG_EPOLL_EVENT,
	ARG_EPOLL_EVENTS,
	ARG_SIGNAL_MASK,
	/* pselect6's pointer to a mask and its size. */
	ARG_SIGNAL_MASK_PAIR,
};

struct argument {
	uint8_t kind;
	/* For an array: how far on its count is among the module's arguments. */
	int8_t count_at;
	int16_t value;
};

struct call {
	const char *name;
	/* The converted arguments go to `serve`, or if that is NULL to the system call of this number. */
	long number;
	long (*serve)(long *arguments);
	struct argument arguments[MAX_ARGUMENTS];
};

extern const struct call calls[];
extern const size_t call_count;
/* Stands for each of Linux's calls that has no row. It takes any arguments, and gives ENOSYS. */
extern const struct call call_not_implemented;

/* Returns NULL for a name that WALI does not have. */
const struct call *call_named(const char *name, size_t size);
size_t call_parameter_count(const struct call *call);
