/* A program in the manner of HyperFork's own, which know nothing but the port's numbers. */
#include <stdio.h>
#include <sys/io.h>
#include <termios.h>

int main(void)
{
	if (ioperm(0x1234, 1, 1) < 0)
		return 1;
	outb(0x30, 0x1234);
	outb(0x10, 0x1234);
	dprintf(1, "signature %#x\n", inb(0x1234));
	tcdrain(1);
	outb(0x30, 0x1234);
	outb(0x20, 0x1234);
	return 1;
}
