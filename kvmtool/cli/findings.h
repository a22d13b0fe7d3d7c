/* The lines that `doctor` prints. */
#pragma once

enum verdict { GOOD, WARNING, FAILURE };

/* Prints one finding, and its remedy unless that is NULL or all is well. Returns the verdict. */
enum verdict say(enum verdict verdict, const char *topic, const char *remedy, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

/* A further line of the last finding. */
void say_more(const char *format, ...) __attribute__((format(printf, 1, 2)));
