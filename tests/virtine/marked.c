/* Marked functions of every shape. It prints what they give. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <virtine.h>

#include "marked_other.h"

enum { LARGE = 300000 };

static int calls;

int __wrap_twice(int value)
{
	return 4 * value;
}

VIRTINE static int fib(int n) /* NOLINT(misc-no-recursion) */
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

/* marked_other.c has one of the same name. */
static VIRTINE int count(void)
{
	return ++calls;
}

VIRTINE __attribute__((noinline)) struct point scale(const struct point point, double by, bool negate)
{
	return (struct point){ point.x * by * (negate ? -1 : 1), hypot(point.x, point.y) * twice(fib(3)),
		               "scaled" };
}

void upper(VIRTINE_SIZE(size) void *to, VIRTINE_SIZE(size) char *from, size_t size);

VIRTINE void upper(VIRTINE_SIZE(size) void *to, VIRTINE_SIZE(size) char *from, register size_t size)
{
	for (size_t i = 0; i < size; i++)
		((char *)to)[i] = (char)(from[i] & ~' ');
}

VIRTINE long total(int rows, const int grid[rows][3], long largest[static 1])
{
	long sum = 0;

	for (int i = 0; i < rows * 3; sum += grid[i / 3][i % 3], i++)
		*largest = grid[i / 3][i % 3] > *largest ? grid[i / 3][i % 3] : *largest;
	return sum;
}

VIRTINE void greet(const char *name)
{
	printf("%s %s\n", __func__, name ? name : "nobody");
}

VIRTINE int misbehave(int how, char note[4])
{
	memcpy(note, "bad", 4);
	switch (how) {
	case 0:
		exit(3);
	case 1:
		how = fopen("/etc/passwd", "r") != NULL;
		/* fall through */
	default:
		return *(volatile int *)(long)how;
	}
}

int main(void)
{
	static char from[LARGE], to[LARGE];
	const struct point point = scale((struct point){ 3, 4, "" }, 1.5, true);
	long largest = 0, sum = total(2, (const int[][3]){ { 1, 9, 3 }, { 4, 5, 6 } }, &largest);
	char note[4] = "ok";

	printf("%d\n", fib(20));
	printf("%d %d %d %d\n", count(), count(), calls, other_count());
	printf("%g %g %s\n", point.x, point.y, point.name);
	printf("%ld %ld\n", sum, largest);
	upper(to, memset(from, 'a', LARGE), LARGE);
	printf("%c%c\n", to[0], to[LARGE - 1]);
	upper(note, note, 1);
	upper(note + 1, "k", 1);
	greet("you");
	greet(NULL);
	for (int how = 0; how < 3; how++) {
		const int result = misbehave(how, note);

		printf("%d %s %d\n", result, note, virtine_failure()->error);
	}
	sum = total(-fib(1), (const int[][3]){ { 0 } }, &largest);
	printf("%ld %s\n", sum, virtine_failure()->message);
	sum = fib(10);
	printf("%ld %d\n", sum, virtine_failure() == NULL);
	return 0;
}
