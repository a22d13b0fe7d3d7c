"""What --network accepts and refuses. No VM starts: a good flag gets as far as the missing kernel."""

import shutil
import subprocess

import pytest
from harness import BUILD, LKVM, Home

FATAL = 128
ACCEPTED = "cannot open the kernel"


def complaint(home, *specs, flags=()):
    networks = [word for spec in specs for word in ("-n", spec)]
    missing = home.path / "missing"
    result = home.lkvm("run", "-k", missing, "-i", missing, *networks, *flags, check=False)
    assert result.returncode == FATAL
    return result.stderr


@pytest.mark.parametrize(
    "specs",
    [
        "mode=none",
        "mode=none mode=user mode=tap",
        "mode=user,guest_mac=2:a:B:0:0:ff,guest_ip=10.0.2.15,host_ip=10.0.2.2,vhost=0,mq=1,trans=pci",
        "forward=80,forward=8080:80,forward=65535:1",
        "allow=0.0.0.0/0,deny=10.1.2.3,allow=192.168.33.3,deny=224.0.0.0/4",
        "script=none,downscript=/bin/true",
        "script=/bin/true,guest_ip=10.0.0.2,host_ip=10.0.0.254",
        ",".join(f"forward={port}" for port in range(1, 65)),
        "mode=tap " * 8,
    ],
)
def test_accepted(home, specs):
    assert ACCEPTED in complaint(home, *specs.split())


@pytest.mark.parametrize(
    ("specs", "saying"),
    [
        ("frob=1", "'frob=1': the keys are mode,"),
        ("mode=user,", "'': the keys are"),
        ("mode", "user, tap or none"),
        ("mode=bridge", "user, tap or none"),
        ("mode=user,mode=tap", "given twice"),
        ("vhost=1", "vhost is not supported"),
        ("mq=2", "one pair of queues"),
        ("trans=mmio", "only transport is pci"),
        ("mode=none,guest_ip=10.0.0.2", "guest_ip needs mode=user or mode=tap"),
        ("mode=tap,forward=80", "forward needs mode=user"),
        ("mode=tap,deny=10.0.0.0/8", "deny needs mode=user"),
        ("mode=user,script=/bin/true", "script needs mode=tap"),
        ("mode=user forward=80", "one card with mode=user"),
        ("mode=tap " * 9, "8 network cards"),
        *(
            (f"guest_mac={mac}", "unicast MAC")
            for mac in ("1:2:3:4:5:6", "2:2:2", "2:2:2:2:2:2:2", "2:2:2:2:2:x")
        ),
        *((f"guest_ip={ip}", "unicast IPv4") for ip in ("10.1", "127.0.0.2", "10.0.0.255", "fd00::1")),
        ("guest_ip=10.0.0.1", "two different addresses"),
        ("guest_ip=10.0.0.2,host_ip=10.0.1.1", "in one /24"),
        ("script=/bin/true,host_ip=10.0.0.1", "add guest_ip"),
        ("mode=user guest_ip=10.0.0.2", "inside the guest"),
        *((f"forward={ports}", "1 to 65535") for ports in ("", "0", "65536", "-1", "80:", ":80", "1:2:3")),
        ("forward=1:2,forward=1:3", "forwarded already"),
        (",".join(["forward=1"] * 65), "64 ports"),
        *(
            (f"allow={cidr}", "IPv4 address or range")
            for cidr in ("a.test", "10.0.0.0/33", "1.2.3.4/", "::/0")
        ),
        ("deny=10.0.0.1/8", "beyond the prefix"),
        ("allow=192.168.33.1", "use allow=127.0.0.1"),
        ("deny=192.168.33.1", "use deny=127.0.0.0/8"),
        ("allow=224.0.0.0/4", "never routed"),
        (",".join(["deny=1.2.3.4"] * 257), "256 allow and deny"),
        *((f"script={path}", "executable file") for path in ("/missing", "/", "/etc/passwd")),
        ("tapif=no-such-tap", "there is no tap 'no-such-tap'"),
        ("tapif=/dev/null", "cannot open the tap '/dev/null'"),
        ("tapif=a,fd=9", "give one"),
        ("fd=0", "3 or more"),
        ("fd=99", "99 is not an open tap"),
        ("fd=99 fd=99", "two cards have fd=99"),
    ],
)
def test_refused(home, specs, saying):
    assert saying in complaint(home, *specs.split())


def test_tap_address_needs_the_kernel_s_help(home):
    assert "--no-dhcp" in complaint(home, "guest_ip=10.0.0.2", flags=["--no-dhcp"])


def test_missing_nat_matters_only_to_those_who_ask_for_it(tmp_path):
    shutil.copy(LKVM, tmp_path)
    with Home(tmp_path / "lkvm") as home:
        assert f"install {tmp_path}/lkvm-nat" in complaint(home, "mode=user")
        assert ACCEPTED in complaint(home)


def test_nat_is_not_for_running_by_hand():
    result = subprocess.run([BUILD / "lkvm-nat"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 129 and "lkvm run --network" in result.stderr
