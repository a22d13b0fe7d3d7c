/* Walks through memory that the host has yet to supply, or to copy, and checks it on each later lap. */
#include <err.h>
#include <stdlib.h>

#include "workload.h"

enum { PAGES = 8192, WORDS_PER_PAGE = 512 };

static void touch(unsigned int thread, unsigned long number)
{
	static _Thread_local volatile unsigned long(*pages)[WORDS_PER_PAGE];
	volatile unsigned long *word;

	if (!pages && !(pages = calloc(PAGES, sizeof(*pages))))
		err(1, "calloc");
	word = pages[number % PAGES];
	if (*word != number / PAGES)
		errx(1, "thread %u found %lu in round %lu", thread, *word, number);
	++*word;
}

int main(void)
{
	workload_run(1, touch);
	return 0;
}
