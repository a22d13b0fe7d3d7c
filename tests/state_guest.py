"""Starts and questions the guest in tests/state."""

from harness import BUILD


def launch(home, scenario, cpus=1, memory=64, flags=()):
    guest = "-k", BUILD / "tests/state.elf", "--nodefaults", "-p", scenario
    return home.run(*guest, "-c", cpus, "-m", memory, *flags)


def start(home, scenario, **machine):
    vm = launch(home, scenario, **machine)
    vm.expect("ready\n")
    return vm


def answer(vm):
    words = vm.expect(r"(.*)\n")[1].split()
    return {name: int(value, 16) for name, value in (word.split("=") for word in words)}


def ask(vm):
    vm.send("?")
    return answer(vm)
