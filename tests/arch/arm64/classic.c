/* A program in the manner of HyperFork's own, which know nothing but the register's address and values. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <termios.h>

int main(void)
{
	const int memory = open("/dev/mem", O_RDWR | O_SYNC);
	volatile uint8_t *page = mmap(NULL, 0x10000, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0x9010000);

	if (page == MAP_FAILED)
		return 1;
	page[0x234] = 0x30;
	page[0x234] = 0x10;
	dprintf(1, "signature %#x\n", page[0x234]);
	tcdrain(1);
	page[0x234] = 0x30;
	page[0x234] = 0x20;
	return 1;
}
