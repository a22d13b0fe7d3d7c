# lkvm-nat is a program of its own because libslirp comes only as a shared library, and the monitor is static.
NAT_OBJECTS := $(patsubst %.c,build/obj/%.o,$(wildcard nat/*.c))
NAT_PARTS := $(NAT_OBJECTS) $(addprefix build/obj/,devices/net/packet.o protocol/policy_rules.o base/fd.o base/diag.o base/error.o) \
	$(addprefix build/obj/confine/,common_calls.o filter.o helper_calls.o landlock.o privilege.o)

programs: build/lkvm-nat

build/obj/nat/%.o: nat/%.c | setup-build
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(C_FLAGS) $(MONITOR_INCLUDES) -fPIE -MMD -MP -c -o $@ $<

build/lkvm-nat: $(NAT_PARTS)
	@echo "LD $@"
	@$(CC) $(CFLAGS) -pie -o $@ $^ -lslirp -l:libseccomp.a

-include $(NAT_OBJECTS:.o=.d)
