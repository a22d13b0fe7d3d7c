# Hands all goals to a make in the cross tree. There build/arm64/FILE is build/FILE.

.PHONY: in-cross-tree $(MAKECMDGOALS)
in-cross-tree:
	@tree=$$(scripts/cross-tree) && $(MAKE) -C "$$tree" $(MAKECMDGOALS:build/arm64/%=build/%) \
		$(foreach name,KERNEL_SOURCE DESTDIR,$(if $($(name)),$(name)="$$(realpath -m -- "$$$(name)")"))

$(MAKECMDGOALS): in-cross-tree
	@:
