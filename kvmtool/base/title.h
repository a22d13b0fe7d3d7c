/* What ps shows as a process's command line. It is kept where the kernel put the arguments. */
#pragma once

/* Comes first in main(). It moves the strings of `argv`, and those of the environment that are in the way. */
void title_prepare(int argc, char **argv);

/* Makes no system call. It does nothing in a program that has not prepared. */
void title_set(const char *format, ...) __attribute__((format(printf, 1, 2)));
