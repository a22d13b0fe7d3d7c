# lkvm-serve is a program of its own, so that libevent and the resolver stay out of every VM's process.
SERVE_OBJECTS := $(patsubst %.c,build/obj/%.o,$(wildcard serve/*.c))

programs: build/lkvm-serve

build/obj/serve/%.o: serve/%.c | setup-build
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE -MMD -MP -c -o $@ $<

# From an archive the linker takes only what is used.
build/obj/serve/monitor.a: $(MONITOR_OBJECTS)
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcsT $@ $^

build/lkvm-serve: $(SERVE_OBJECTS) build/obj/serve/monitor.a
	@echo "LD $@"
	@$(CC) $(CFLAGS) -pie -o $@ $^ -Wl,--as-needed -levent $(MONITOR_LIBRARIES)

-include $(SERVE_OBJECTS:.o=.d)
