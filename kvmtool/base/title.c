#include "base/title.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Enough for a few words and the longest name. */
enum { WANTED_SIZE = 96 };

/* A process has one, and so does each child of fork(2). */
static struct {
	char *start;
	size_t size, arguments_size;
} room;

/* Takes the string's place if it follows what has been taken. */
static void annex(char **string)
{
	char *copy = *string == room.start + room.size ? strdup(*string) : NULL;

	if (!copy)
		return;
	room.size += strlen(copy) + 1;
	*string = copy;
}

void title_prepare(int argc, char **argv)
{
	room.start = argv[0];
	for (int i = 0; i < argc; i++)
		annex(&argv[i]);
	room.arguments_size = room.size;
	for (char **variable = environ; *variable && room.size < WANTED_SIZE; variable++)
		annex(variable);
}

/* Once the last byte of the arguments is not 0, the kernel shows the text up to its end, be it short or long.
 */
void title_set(const char *format, ...)
{
	va_list arguments;
	int length;

	if (!room.size)
		return;
	va_start(arguments, format);
	length = vsnprintf(room.start, room.size, format, arguments);
	va_end(arguments);
	if ((size_t)length + 1 < room.arguments_size)
		room.start[room.arguments_size - 1] = ' ';
}
