"""Seeds for the targets that run a whole VM, in the steps of stage.h."""

import json
import struct

COW, READ_ONLY, SHARE, NAT, TAP, VSOCK, BALLOON, HVC, RNG, IN_PLACE, FORWARDS = (
    1 << bit for bit in range(11)
)
CONSOLE, NAT_PEER, TAP_PEER, CALLED, VSOCK_CLIENT, CONTROL_CLIENT = 0, 1, 2, 3, 4, 8
COMMON, CONFIG, MSIX, BAR, DOORBELL, PCI, PCI_ADDRESS, IOAPIC, UART, UART1, CMOS, FORK_PORT, PORT = range(13)
AS_PARENT, AS_CHILD, WITH_FILE = 0x20, 0x40, 0x80
TURN = b"\0"
FORK, RESETTABLE, RESET, CHECKPOINT, TEMPLATE, STAT, INFLATE, SYSRQ, SAVE = (
    bytes([5, order | options]) + TURN
    for order, options in enumerate([AS_CHILD, AS_CHILD, 0, 0, AS_CHILD, 0, 0, 0, AS_CHILD | WITH_FILE])
)
MIGRATE = bytes([5, 9 | AS_PARENT]) + TURN


def piece(data):
    return struct.pack("<H", len(data)) + data


def call(peer):
    return bytes([1, peer]) + TURN


def send(peer, data, more=0):
    return bytes([2, peer]) + piece(data) + bytes([more]) + TURN


def message(kind, payload, options=0):
    return bytes([3, options, kind]) + piece(payload) + TURN


def hang_up(peer, how):
    return bytes([4, peer, how]) + TURN


def repeat(count, step):
    return bytes([6, count - 1]) + step


def offer(queue, data=b"", room=0, more=0, shape=0, device=0):
    return bytes([7, device, queue, shape]) + piece(data) + struct.pack("<BH", more, room)


def read(place, offset, size=1):
    return struct.pack("<BBBHB", 8, 0, place, offset, size - 1)


def write(place, offset, value, size=1):
    return struct.pack("<BBBHB", 8, 0, place, offset, size + 7) + value.to_bytes(size, "little")


def request(number, argument=0):
    return struct.pack("<BBI", 9, number, argument) + TURN


def restart(unwanted):
    return struct.pack("<BBIB", 10, 0, unwanted, 1)


def poke(ring, offset, data):
    return struct.pack("<BBBBHB", 11, 0, 0, ring, offset, len(data)) + data


def disk():
    def ask(kind, data=b"", room=0, **options):
        return offer(0, struct.pack("<IIQ", kind, 0, 7) + data, room + 1, **options)

    erase = struct.pack("<QII", 3, 200, 0)
    return [
        ask(1, more=20, shape=0x82),
        ask(0, room=8192),
        ask(11, erase),
        ask(13, erase),
        ask(4),
        ask(8, room=20),
    ]


def share():
    def ask(kind, body):
        return offer(0, struct.pack("<IBH", 7 + len(body), kind, 0) + body, 256)

    return [
        ask(100, struct.pack("<I", 8192) + piece(b"9P2000.L")),
        ask(104, bytes(16)),
        ask(110, struct.pack("<IIH", 0, 1, 0)),
        ask(14, struct.pack("<I", 1) + piece(b"a") + struct.pack("<III", 2, 0o644, 0)),
        ask(76, bytes(4) + piece(b"a") + bytes(4)),
        ask(118, struct.pack("<IQI", 1, 0, 1) + b"x"),
    ]


def network(peer):
    def frame(kind, body):
        return bytes(12) + b"\2" * 12 + struct.pack(">H", kind) + body

    def ip4(protocol, body):
        return frame(0x800, struct.pack(">BBH4xBB10x", 0x45, 0, 20 + len(body), 64, protocol) + body)

    def ip6(protocol, body):
        return frame(0x86DD, struct.pack(">IHB33x", 6 << 28, len(body), protocol) + body)

    def tcp(flags):
        return struct.pack(">HHIIBB6x", 80, 80, 1, 1, 0x50, flags)

    def dhcp(ports):
        return ip4(17, struct.pack(">4H", *ports, 0, 1) + bytes(240) + b"\0\x3d\7\1" + bytes(6) + b"\xff")

    frames = [ip4(6, tcp(2)), ip4(6, tcp(16)), ip6(6, tcp(17)), frame(0x806, bytes(7) + b"\2" + bytes(20))]
    frames += [ip6(58, b"\x85" + bytes(7) + b"\1\1" + bytes(6)), dhcp((68, 67)), dhcp((67, 68))]
    steps = [repeat(12, offer(0, room=200))]
    return [*steps, send(peer, bytes(6)), *(offer(1, data) + send(peer, data) for data in frames)]


def vsock():
    def packet(op, port, data=b"", more=0, flags=0):
        header = struct.pack("<QQIIIHHIII", 3, 2, 5, port, len(data) + more * 512, 1, op, flags, 4096, 0)
        return offer(1, header + data, more=more)

    steps = [repeat(10, offer(0, room=100)), call(VSOCK_CLIENT), send(VSOCK_CLIENT, b"CONNECT 5\nearly")]
    steps += [packet(2, generation << 20 | 1 << 30) for generation in range(2)]
    steps += [packet(1, 1), packet(1, 2), send(CALLED, b"data", 1), repeat(3, packet(5, 1, b"x", 200))]
    return [*steps, hang_up(CALLED, 3), packet(7, 1), packet(4, 1, flags=2), hang_up(VSOCK_CLIENT, 1)]


def balloon():
    statistics = offer(2, struct.pack("<HQ", 4, 1))
    pages = struct.pack("<3I", 0x70, 0x71, 0x6F)
    return [
        statistics,
        STAT,
        statistics,
        INFLATE,
        offer(0, pages),
        offer(1, pages),
        offer(3, room=9000),
        write(CONFIG, 0x104, 1, 4),
    ]


def registers():
    steps = [write(UART, 1, 15), send(CONSOLE, b"typed"), SYSRQ, *(read(UART, n) for n in range(8))]
    steps += [write(UART, 0, 65), write(UART, 4, 0x1F), write(UART, 0, 66), write(UART, 3, 0x80)]
    steps += [write(IOAPIC, 0, 0x18, 4), write(IOAPIC, 0x10, 0x30, 4), read(IOAPIC, 0x10, 4)]
    steps += [
        write(IOAPIC, 0, 0x19, 4),
        write(IOAPIC, 0x10, 1, 4),
        write(IOAPIC, 0, 1, 4),
        read(IOAPIC, 0x10, 4),
    ]
    steps += [write(PCI_ADDRESS, 0, 1 << 31, 4), read(PCI, 0x100, 4)]
    steps += [write(CMOS, 0, 9), read(CMOS, 1), read(PCI, 0, 4), write(PCI, 0x10, 0xFFFFFFFF, 4)]
    steps += [read(FORK_PORT, 8, 4), write(FORK_PORT, 0, 0x30), read(PORT, 0x61), read(PORT, 0x505)]
    return steps + [request(number) for number in (0, 3, 4, 5, 6)]


def devices():
    """For each choice of devices, steps that use the first."""
    yield from ((wanted, disk()) for wanted in (COW, READ_ONLY, COW | IN_PLACE))
    yield SHARE, share()
    yield from ((wanted, network(NAT_PEER)) for wanted in (NAT, NAT | FORWARDS))
    yield TAP, network(TAP_PEER)
    yield VSOCK, vsock()
    yield BALLOON, balloon()
    yield HVC, [offer(0, room=4), send(CONSOLE, b"typed"), offer(1, b"printed\n"), SYSRQ]
    yield RNG, [offer(0, room=64), read(CONFIG, 0), read(MSIX, 0, 4), poke(0, 12, b"\3"), restart(1 << 29)]
    yield RNG, registers()


def machine():
    for wanted, steps in devices():
        use = b"".join(steps)
        for story in use, use + FORK + use, RESETTABLE + use + CHECKPOINT + use + RESET + use, use + SAVE:
            yield struct.pack("<H", wanted) + story
        yield (
            struct.pack("<H", wanted)
            + MIGRATE
            + send(CONTROL_CLIENT, b"r")
            + use
            + send(CONTROL_CLIENT, b"l")
        )
    for wanted in COW, COW | IN_PLACE:
        yield struct.pack("<H", wanted) + (disk()[0] + bytes([5, AS_PARENT])) * 24 + b"".join(disk())
    for ring in struct.pack("<QIHH", 0, 1, 3, 1), struct.pack("<QIHH", 0, 1 << 20, 4, 0):
        yield (
            struct.pack("<H", RNG)
            + offer(0, b"x", 1, shape=1 + 8)
            + poke(0, 0, ring + ring[:12] + bytes(4))
            + write(DOORBELL, 0, 0)
        )
    for features, rings in (0, 0), (1, 1 << 40):
        steps = [write(COMMON, 20, 0), write(COMMON, 8, 1 | features << 32, 8), write(COMMON, 32, rings, 8)]
        yield struct.pack("<H", RNG) + b"".join(steps) + write(COMMON, 28, 1, 2) + write(COMMON, 20, 15)
    for port, value in (0x600, 0x34), (0x64, 0xFE), (0xCF9, 6), (0x505, 1), (0x1234, 0x10):
        yield bytes(2) + write(PORT, port, value)
    yield b"\xff\1" + request(1, 1) + TEMPLATE + RESETTABLE + RESET


def control():
    requests = [
        {"op": "fork", "name": "a", "count": 2, "detach": True, "resettable": False, "timeout": 1.5},
        {"op": "template", "name": "t", "pool": 1, "working_set": False},
        {"op": "debug", "dump": True, "nmi": 1, "sysrq": "h"},
        {"op": "disk", "index": 0},
        {"op": "balloon", "mib": -1},
        *({"op": op} for op in ("console", "stat", "checkpoint", "reset", "save")),
        {"op": "migrate", "version": 1, "timeout": 9},
    ]
    messages = [(0, json.dumps(request).encode()) for request in requests]
    messages += [(1, bytes(4)), (2, b"\7" + bytes(11)), (9, struct.pack("<II", 1, 1) + b"a")]
    messages += [(kind, b"") for kind in range(3, 9)]
    opening = b"\2" + offer(2, bytes(10), device=1)
    for kind, payload in messages:
        for before, options in (b"", 0), (RESETTABLE, WITH_FILE), (TEMPLATE, AS_CHILD | WITH_FILE):
            yield opening + before + call(CONTROL_CLIENT) + message(kind, payload, options)
    yield opening + (call(CONTROL_CLIENT) + message(0, b'{"op":"console"}')) * 34
    for orders in b"rrwlwce", b"rlcr", b"rlx":
        yield opening + MIGRATE + send(CONTROL_CLIENT, orders) + repeat(8, TURN)
    yield b"\0" + call(CONTROL_CLIENT) + send(CONTROL_CLIENT, struct.pack("<II", 256, 1 << 20))
    yield b"\1" + struct.pack("<II", 256, 13) + b'{"error":"x"}' + bytes(8)


def saved():
    stream, spooled, template, no_cards = 1, 2, 4, 64
    extents = struct.pack("<IIQQ", 4, 1, 1 << 20, 4096) + struct.pack("<IIQQ", 5, 1, 512, 512)
    for wanted, steps in devices():
        half = len(steps) * 2 // 3
        before, after = b"".join(steps[:half]), b"".join(steps[half:] + steps)
        for way in 0, stream:
            yield struct.pack("<BH", way, wanted) + piece(before) + piece(b"") + after
        for part in range(2):
            edit = struct.pack("<BHBB", part, 0xFFFF, 0, 1) + b"\1"
            yield struct.pack("<BH", 0, wanted) + piece(before) + piece(edit) + after
    for way, part, added in (
        (0, 2, struct.pack("<II", 1, 3)),
        (stream, 4, extents),
        (0, 5, b"\1"),
        (0, 6, b"\x1f"),
    ):
        edit = struct.pack("<BHBB", part | 0x40, 0, 0, len(added)) + added
        yield struct.pack("<BH", way, COW) + piece(b"") + piece(edit) + FORK
    for way in 0, stream, spooled:
        yield (
            struct.pack("<BH", way, 0)
            + piece(b"")
            + piece(struct.pack("<BHBB", 6 | 0x80, 15, 0, 8) + bytes(8))
        )
    for wanted in NAT, TAP:
        yield struct.pack("<BH", no_cards, wanted)
    yield struct.pack("<BH", stream, 0) + piece(b"") + piece(struct.pack("<BHBB", 3, 0, 0, 2) + b"\6\1")
    for way in spooled, template:
        yield struct.pack("<BH", way, 0x1FF) + piece(b"") + piece(b"") + RESETTABLE + RESET
