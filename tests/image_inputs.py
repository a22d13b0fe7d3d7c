"""Makes what the image builder reads: tar layers, container images, Debian packages and wheels."""

import gzip
import hashlib
import io
import json
import struct
import subprocess
import tarfile
import zipfile

COMPRESSORS = {
    "plain": lambda data: data,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zstd": lambda data: subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout,
}


def entry(name, data=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def program(name, data=b"program"):
    return entry(name, data, mode=0o755)


def capable(name, data=b"program"):
    """A program with cap_net_raw=ep."""
    value = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0).decode()
    return entry(name, data, mode=0o755, pax_headers={"SCHILY.xattr.security.capability": value})


def folder(name, **attributes):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **attributes})


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def configuration(layers, config, architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]}
    return json.dumps(
        {"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": config}
    ).encode()


class Layout:
    """An OCI layout. `image` and `index` return descriptors, and `finish` lists those at the top."""

    def __init__(self, path):
        self.path = path
        (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, kind, data):
        (self.path / "blobs/sha256" / sha256(data)).write_bytes(data)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data)}

    def image(self, layers, config=None, compression="gzip", architecture="amd64"):
        kind = f"layer.v1.tar+{compression}".removesuffix("+plain")
        manifest = {
            "schemaVersion": 2,
            "config": self.blob("config.v1+json", configuration(layers, config, architecture)),
            "layers": [self.blob(kind, COMPRESSORS[compression](layer)) for layer in layers],
        }
        return self.blob("manifest.v1+json", json.dumps(manifest).encode())

    def index(self, *images):
        return self.blob("index.v1+json", json.dumps({"schemaVersion": 2, "manifests": images}).encode())

    def finish(self, *images):
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": images}))


def oci_layout(path, layers, config=None, **options):
    layout = Layout(path)
    layout.finish(layout.image(layers, config, **options))


def docker_save(layers, config=None, compression="plain"):
    """Returns the archive. As in Docker's, a repeated layer is a link to its first copy."""
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    entries = [
        symlink(name, f"../{names[layers.index(layer)]}")
        if layer in layers[:number]
        else entry(name, COMPRESSORS[compression](layer))
        for number, (name, layer) in enumerate(zip(names, layers, strict=True))
    ]
    manifest = [{"Config": "config.json", "RepoTags": ["app:latest"], "Layers": names}]
    return tar(
        *entries,
        entry("config.json", configuration(layers, config)),
        entry("manifest.json", json.dumps(manifest).encode()),
    )


def add_deb(
    mirror,
    name,
    entries,
    *,
    depends="",
    provides="",
    postinst="",
    version="1",
    essential="",
    architecture="amd64",
):
    """Adds a package to a flat apt repository."""
    fields = {"Package": name, "Version": version, "Architecture": architecture, "Description": name}
    fields |= {"Depends": depends, "Provides": provides, "Essential": essential}
    control = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar": tar(entry("./control", control.encode()), program("./postinst", postinst.encode())),
        "data.tar": tar(*entries),
    }
    deb = b"!<arch>\n"
    for part, data in parts.items():
        deb += f"{part:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data
    file = f"{name}_{version}.deb" if architecture == "amd64" else f"{name}_{version}_{architecture}.deb"
    (mirror / file).write_bytes(deb)
    with (mirror / "Packages").open("a") as index:
        index.write(f"{control}Filename: ./{file}\nSize: {len(deb)}\nSHA256: {sha256(deb)}\n\n")


def add_wheel(wheels, name, source, *, requires=(), tag="py3-none-any", version="1.0", more=None):
    """Adds a wheel with one module, and a script of the same name that calls its main()."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **(more or {}),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(wheels / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
