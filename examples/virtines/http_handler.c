/*
 * The guest of http_server.c: an ordinary program, which answers the HTTP request on its stdin with a file.
 * It does not check the path, and need not: it can open one file, and only under its working directory.
 *
 *   cc -O2 -static http_handler.c -o http_handler
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int refuse(const char *status)
{
	printf("HTTP/1.0 %s\r\nContent-Length: 0\r\n\r\n", status);
	return 0;
}

int main(void)
{
	char line[BUFSIZ], path[1024];
	struct stat status;
	FILE *file;

	if (!fgets(line, sizeof(line), stdin) || sscanf(line, "GET /%1023s HTTP/", path) != 1)
		return refuse("400 Bad Request");
	while (fgets(line, sizeof(line), stdin) && strspn(line, "\r\n") == 0)
		continue;
	file = fopen(path, "r");
	if (!file || fstat(fileno(file), &status) < 0 || !S_ISREG(status.st_mode))
		return refuse("404 Not Found");
	printf("HTTP/1.0 200 OK\r\nContent-Length: %ld\r\n\r\n", status.st_size);
	for (size_t size; (size = fread(line, 1, sizeof(line), file));)
		fwrite(line, 1, size, stdout);
	return 0;
}
