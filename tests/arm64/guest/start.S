	.set STACK_SHIFT, 14
	.set DONE_REGISTER, 0x9010238

	.global start
start:	mrs x0, mpidr_el1
	and x0, x0, #0xf
	ldr x1, =stacks + (1 << STACK_SHIFT)
	add x1, x1, x0, lsl #STACK_SHIFT
	mov sp, x1
	ldr x1, =vectors
	msr vbar_el1, x1
	b serve

/* Any exception ends the VM with status 99. */
	.balign 2048
vectors:
	.rept 16
	.balign 128
	ldr x2, =DONE_REGISTER
	mov w0, #2
	mov w1, #99
	ldr w0, [x2]
	b .
	.endr

	.bss
	.balign 16
stacks:	.skip 4 << STACK_SHIFT
