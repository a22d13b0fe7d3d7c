/*
 * A SQLite extension with a careless function. When that crashes or loops, only its query fails.
 *
 *   virtine-cc -O2 -shared -fPIC sqlite_function.c -o sqlite_function.so
 *   sqlite3 -cmd '.load ./sqlite_function' :memory: 'select collatz(27)'
 */
#include <sqlite3ext.h>
#include <virtine.h>

SQLITE_EXTENSION_INIT1

#define PATIENCE_NS UINT64_C(3000000000)

enum { SHORT_CUTS = 3 };

/* The steps that it takes to reach 1. It never does from 0, and a negative number runs off its table. */
VIRTINE static long collatz(long number)
{
	static const char steps_from[SHORT_CUTS] = { -1, 0, 1 };
	volatile long steps = 0;

	for (; number >= SHORT_CUTS || number == 0; steps++)
		number = number % 2 ? 3 * number + 1 : number / 2;
	return steps + steps_from[number];
}

void virtine_configure(struct virtine_options *options)
{
	options->timeout_ns = PATIENCE_NS;
}

/* The query's error says it instead. */
void virtine_report(const char *function, const struct virtine_result *failure)
{
	(void)function, (void)failure;
}

static void call_collatz(sqlite3_context *context, int count, sqlite3_value **values)
{
	const long steps = collatz(sqlite3_value_int64(values[count - 1]));

	if (virtine_failure())
		sqlite3_result_error(context, virtine_failure()->message, -1);
	else
		sqlite3_result_int64(context, steps);
}

int sqlite3_extension_init(sqlite3 *database, char **error, const sqlite3_api_routines *api)
{
	(void)error;
	SQLITE_EXTENSION_INIT2(api)
	return sqlite3_create_function(database, "collatz", 1, SQLITE_UTF8, NULL, call_collatz, NULL, NULL);
}
