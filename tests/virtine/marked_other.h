#pragma once

struct point {
	double x, y;
	char name[8];
};

int twice(int value);
int other_count(void);
