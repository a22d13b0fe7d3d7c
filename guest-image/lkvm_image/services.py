"""What systemd and podman need, in an image that has them, to run with the agent and across a fork."""

from .tree import Tree, file, link

UNITS = "/etc/systemd/system"
START_SCRIPT = "/etc/init.d/S10hyperfork-agent"

# A call waits here while the agent is starting or restarting.
AGENT_SOCKET = b"""\
[Unit]
Description=The socket of HyperFork's agent

[Socket]
ListenStream=vsock::4846
"""

# It answers once the system's own services have started, and commands outlive a restart of it.
AGENT_UNIT = b"""\
[Unit]
Description=HyperFork's agent, for lkvm exec and cp
Wants=hyperfork-agent.socket
After=multi-user.target
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/hyperfork-agent
Environment=HYPERFORK_LISTENER=3
UnsetEnvironment=LISTEN_FDS LISTEN_FDNAMES LISTEN_PID INVOCATION_ID SYSTEMD_EXEC_PID USER
NonBlocking=yes
Restart=always
KillMode=process
OOMPolicy=continue
TasksMax=infinity
StandardOutput=file:/dev/console
ExecStopPost=/bin/sh -c '[ $SERVICE_RESULT = success ] || echo "init: the agent ended; restarting it"'
"""

JOURNAL_SETTINGS = b"""\
# journalctl would not find a journal on disk once a clone has its own machine-id.
[Journal]
Storage=volatile
"""

PODMAN_HOOK = b"""\
#!/bin/sh
# Podman keeps the boot_id in these files, and would take a clone's new one for a reboot.
for alive in /run/libpod/alive /run/user/*/libpod/tmp/alive /tmp/podman-run-*/libpod/tmp/alive; do
	[ ! -f "$alive" ] || [ -L "$alive" ] || : >"$alive"
done
"""


def prepare(tree: Tree, init: str | None) -> list[str]:
    """`init` is the path of the image's own, if that is to boot. Returns options for our init."""
    if not init:
        if tree.get("/usr/bin/podman") or tree.get("/usr/local/bin/podman"):
            tree.add_default("/etc/hyperfork/fork.d/10-podman", file(PODMAN_HOOK, 0o755))
        return []
    tree.remove(START_SCRIPT)
    if not (tree.resolve(init) or "").endswith("/systemd"):
        return ["init"]
    tree.add_default(f"{UNITS}/hyperfork-agent.socket", file(AGENT_SOCKET))
    tree.add_default(f"{UNITS}/hyperfork-agent.service", file(AGENT_UNIT))
    tree.add_default(
        f"{UNITS}/multi-user.target.wants/hyperfork-agent.service", link("../hyperfork-agent.service")
    )
    tree.add_default("/etc/systemd/journald.conf.d/hyperfork.conf", file(JOURNAL_SETTINGS))
    # /tmp stays a plain folder. It may be the host's, which must not be hidden or emptied.
    tree.add_default(f"{UNITS}/tmp.mount", link("/dev/null"))
    tree.add_default("/etc/tmpfiles.d/tmp.conf", link("/dev/null"))
    # Without udev no device is ever announced, and the boot would wait 90 s for the console's.
    if not (tree.get("/bin/udevadm") or tree.get("/usr/bin/udevadm")):
        tree.add_default(f"{UNITS}/serial-getty@.service", link("/dev/null"))
    return ["init", "init-starts-agent"]
