"""What stands in for packages' installation scripts, in a build that does not run them."""

import re

from .debs import Package
from .report import warn
from .tree import Tree, file, link

_PATH = r"""["']?(/[\w./+-]+)["']?"""
_LINK = rf"\s+{_PATH}\s+\S+\s+{_PATH}"
ALTERNATIVE = re.compile(rf"update-alternatives\s[^\n]*?--install{_LINK}\s+(-?\d+)([^\n]*)")
FOLLOWER = re.compile(rf"--slave{_LINK}")
PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin")
# busybox keeps its applets' names in one sorted table, which starts with these.
APPLETS = re.compile(rb"\[\0\[\[\0(?:[a-z][\w.-]*\0)+")
# The applets that busybox itself would install in sbin.
ADMINISTRATIVE = """
acpid adjtimex arp arping blockdev brctl chroot crond depmod devmem fdisk findfs freeramdisk fsfreeze fstrim
getty halt httpd hwclock i2cdetect i2cdump i2cget i2cset i2ctransfer ifconfig ifdown ifup insmod ip ipneigh
klogd loadfont loadkmap logread losetup lsmod mdev mim mkdosfs mke2fs mkswap modinfo modprobe nameif nologin
partprobe pivot_root poweroff rdate reboot rmmod route run-init start-stop-daemon sulogin swapoff swapon
switch_root sysctl syslogd tc telnetd tunctl ubirename udhcpc udhcpd uevent vconfig watchdog
"""
# What scripts do that nothing here stands in for, by the commands that do it.
CREATES_USERS = re.compile(r"\b(adduser|useradd|addgroup|groupadd|systemd-sysusers)\s")
GENERATES_FILES = re.compile(
    r"\b(ucf|ssh-keygen|make-ssl-cert|locale-gen|fc-cache|update-mime-database|glib-compile-schemas"
    r"|gdk-pixbuf-query-loaders|a2enmod|apache2_invoke|php_invoke|mktexlsr|update-texmf|update-java-alternatives"
    r"|update-ca-certificates|keytool|setcap|dpkg-statoverride)\s"
)
# Their scripts' work is done here.
STOOD_IN_FOR = ("ca-certificates",)
MAX_NAMED = 6


def link_alternatives(tree: Tree, scripts: list[str]) -> None:
    """Makes the links that scripts ask of update-alternatives in literal words, such as libblas.so.3."""
    offers = [offer for script in scripts for offer in ALTERNATIVE.findall(script.replace("\\\n", " "))]
    for name, target, _, rest in sorted(offers, key=lambda offer: -int(offer[2])):
        for path, choice in [(name, target), *FOLLOWER.findall(rest)]:
            if tree.get(choice):
                tree.add_default(path, link(choice))


def bundle_certificates(tree: Tree) -> None:
    """Writes the file of trusted authorities that update-ca-certificates would."""
    if authorities := tree.get("/usr/share/ca-certificates/mozilla"):
        bundle = b"".join(node.read() for _, node in sorted(authorities.children.items()))
        tree.add("/etc/ssl/certs/ca-certificates.crt", file(bundle))
        tree.add_default("/usr/lib/ssl/cert.pem", link("/etc/ssl/certs/ca-certificates.crt"))


def link_applets(tree: Tree) -> None:
    """Links each of busybox's applets that no package provides."""
    busybox = tree.get("/bin/busybox")
    table = APPLETS.search(busybox.read()) if busybox else None
    for name in table[0].decode().split("\0")[:-1] if table else []:
        taken = any(tree.get(f"{folder}/{name}") for folder in PROGRAM_FOLDERS)
        if not taken and name not in ("init", "linuxrc"):
            folder = "/usr/sbin" if name in ADMINISTRATIVE.split() else "/usr/bin"
            tree.add(f"{folder}/{name}", link("/bin/busybox"))


def warn_of_scripts(packages: list[Package], chosen: set[str], place: str) -> None:
    """A library's generated files seldom matter to a program that only links it, so those go unmentioned."""
    lacking = []
    for package in packages:
        code = re.sub(r"(?m)^\s*#.*", "", package.scripts)
        if package.is_essential or package.name in STOOD_IN_FOR:
            continue
        if CREATES_USERS.search(code):
            lacking.append(f"{package.name} (users)")
        elif GENERATES_FILES.search(code) and (package.name in chosen or not _is_library(package)):
            lacking.append(f"{package.name} (generated files)")
    if lacking:
        more = f" and {len(lacking) - MAX_NAMED} more" * (len(lacking) > MAX_NAMED)
        warn(
            f"{place}: the installation scripts of {', '.join(lacking[:MAX_NAMED])}{more} were not run; "
            "add scripts = true to run them in a VM, or scripts = false to do without"
        )


def _is_library(package: Package) -> bool:
    return package.name.startswith(("lib", "font"))
