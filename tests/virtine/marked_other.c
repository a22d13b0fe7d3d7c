#include "marked_other.h"

#include <virtine.h>

int twice(int value)
{
	return 2 * value;
}

VIRTINE static int count(void)
{
	return 77;
}

int other_count(void)
{
	return count();
}
