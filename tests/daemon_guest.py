"""Guests that are driven as users drive them: with `run --daemon` and `exec`."""

from harness import KERNEL, Vm


def start(home, *flags, kernel=KERNEL, params=""):
    name = home.new_name()
    home.lkvm(
        *("run", "--daemon", "--ready-timeout", 600, "--name", name, "-k", kernel, "-p", f"quiet {params}"),
        *flags,
        timeout=700,
    )
    return Vm(home, name)


def attempt(vm, script, *flags, **options):
    return vm.home.lkvm("exec", "-n", vm.name, *flags, "--", "sh", "-ec", script, check=False, **options)


def sh(vm, script, *flags, **options):
    result = attempt(vm, script, *flags, **options)
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}\n{vm.log()[-2000:]}"
    return result.stdout.strip()
