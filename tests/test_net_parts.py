"""The address policy, connection tracking, MAC changes and status, on frames that are never sent."""

import ctypes
import json
import random
import struct
from ipaddress import IPv4Address, IPv4Network, ip_address

import pytest
from harness import BUILD

PASS, REFUSE, DROP = range(3)
FIN, SYN, RST, ACK = 0x1, 0x2, 0x4, 0x10
ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
MORE_FRAGMENTS = 0x2000
GUEST_MAC, PEER_MAC = bytes.fromhex("021515151515"), bytes.fromhex("020101010101")
GUEST, GATEWAY, NAME_SERVER = "192.168.33.15", "192.168.33.1", "192.168.33.3"
PUBLIC, OWN = "192.88.99.2", "192.88.99.1"
MAX_FLOWS, MAX_SPANS = 16384, 512


@pytest.fixture(scope="module")
def parts():
    library = ctypes.CDLL(str(BUILD / "tests/net/parts.so"))
    library.note.restype = ctypes.c_bool
    return library


def size(data):
    return ctypes.c_size_t(len(data))


def checksum(data):
    data += b"\0" * (len(data) % 2)
    return -sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF


def ip(protocol, body, to, source=GUEST, fragment=0, options=b"", macs=PEER_MAC + GUEST_MAC):
    addresses = ip_address(source).packed + ip_address(to).packed
    if (at := {TCP: 16, UDP: 6, ICMP6: 2}.get(protocol)) and len(body) >= at + 2:
        value = checksum(addresses + struct.pack("!HH", protocol, len(body)) + body) or 0xFFFF
        body = body[:at] + struct.pack("!H", value) + body[at + 2 :]
    if ":" in to:
        return macs + b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + addresses + body
    words, total = 5 + len(options) // 4, 20 + len(options) + len(body)
    start = struct.pack("!BxHxxHBB", 0x40 | words, total, fragment, 64, protocol)
    rest = addresses + options
    return macs + b"\x08\0" + start + struct.pack("!H", checksum(start + rest)) + rest + body


def tcp(flags, ports=(4000, 80), sequence=0, acknowledged=0, data=b""):
    return struct.pack("!HHIIBB6x", *ports, sequence, acknowledged, 0x50, flags) + data


def udp(port, source=4000, data=b""):
    return struct.pack("!HHHxx", source, port, 8 + len(data)) + data


PING = b"\x08" + bytes(7)
OPENINGS = [(TCP, tcp(SYN)), (UDP, udp(80)), (ICMP, PING)]


def nothing_closed():
    return (ctypes.c_uint32 * (1 + 2 * MAX_SPANS))()


def judge(parts, frame, keys="", closed=None):
    own = ctypes.c_uint32(int(IPv4Address(OWN)))
    return parts.judge(f"mode=user{keys}".encode(), closed or nothing_closed(), own, frame, size(frame))


def verdicts(parts, address, keys=""):
    return {judge(parts, ip(protocol, body, address), keys) for protocol, body in OPENINGS}


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("10.0.0.0", "10.255.255.255"),
        ("100.64.0.0", "100.127.255.255"),
        ("127.0.0.0", "127.255.255.255"),
        ("168.63.129.16", "168.63.129.16"),
        ("169.254.0.0", "169.254.255.255"),
        ("172.16.0.0", "172.31.255.255"),
        ("192.0.0.0", "192.0.0.255"),
        ("192.0.2.0", "192.0.2.255"),
        ("192.168.0.0", "192.168.255.255"),
        ("198.18.0.0", "198.19.255.255"),
        ("198.51.100.0", "198.51.100.255"),
        ("203.0.113.0", "203.0.113.255"),
        (OWN, OWN),
    ],
)
def test_closed_range_and_its_edges(parts, first, last):
    for address in (first, last):
        assert verdicts(parts, address) == {REFUSE}
        assert verdicts(parts, address, f",allow={address}") == {PASS}
    for address in (IPv4Address(first) - 1, IPv4Address(last) + 1):
        assert verdicts(parts, str(address)) == {PASS}


@pytest.mark.parametrize(
    "address",
    ["0.0.0.0", "0.1.2.3", "192.168.33.2", "192.168.33.255", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
)
def test_no_rule_opens(parts, address):
    assert PASS not in verdicts(parts, address, ",allow=0.0.0.0/0")


@pytest.mark.parametrize(
    ("keys", "address", "verdict"),
    [
        (",deny=0.0.0.0/0", PUBLIC, REFUSE),
        (f",deny=0.0.0.0/0,allow={PUBLIC}", PUBLIC, PASS),
        (",allow=10.0.0.0/8,deny=10.1.0.0/16", "10.1.0.1", REFUSE),
        (",deny=10.1.0.0/16,allow=10.0.0.0/8", "10.2.0.1", PASS),
        (",allow=10.0.0.0/8,deny=10.0.0.0/8", "10.2.0.1", REFUSE),
        (",deny=10.0.0.0/8,allow=10.0.0.0/8", "10.2.0.1", REFUSE),
        ("", GATEWAY, REFUSE),
        (",allow=192.168.0.0/16", GATEWAY, REFUSE),
        (",allow=127.0.0.1", GATEWAY, PASS),
        (",host_ip=192.88.99.9", "192.88.99.9", REFUSE),
    ],
)
def test_rules(parts, keys, address, verdict):
    assert {judge(parts, ip(*opening, address), keys) for opening in OPENINGS[:2]} == {verdict}


def test_the_nat_s_own_services(parts):
    for protocol, body in ((UDP, udp(53)), (TCP, tcp(SYN, (4000, 53)))):
        query = ip(protocol, body, NAME_SERVER)
        assert judge(parts, query) == judge(parts, query, f",deny=0.0.0.0/0,allow={NAME_SERVER}") == PASS
        assert judge(parts, query, ",deny=0.0.0.0/0") == judge(parts, ip(protocol, body, GATEWAY)) == REFUSE
    assert judge(parts, ip(UDP, udp(54), NAME_SERVER), ",allow=0.0.0.0/0") == REFUSE
    assert judge(parts, ip(UDP, udp(53), "192.168.33.4"), ",guest_ip=192.168.33.3") == PASS
    for frame in (
        ip(UDP, udp(67), "255.255.255.255"),
        ip(ICMP, PING, GATEWAY),
        ip(TCP, tcp(SYN | ACK), GATEWAY),
    ):
        assert judge(parts, frame, ",deny=0.0.0.0/0") == PASS
    assert judge(parts, ip(UDP, udp(67), "10.0.0.1")) == REFUSE


@pytest.mark.parametrize("address", [GATEWAY, NAME_SERVER, OWN, "10.0.0.1"])
def test_odd_packets_are_no_way_round(parts, address):
    for fragment in (MORE_FRAGMENTS, 1, MORE_FRAGMENTS | 1):
        for opening in (*OPENINGS, (TCP, tcp(ACK)), (UDP, udp(53)), (UDP, udp(67))):
            assert judge(parts, ip(*opening, address, fragment=fragment)) == DROP
    assert judge(parts, ip(TCP, tcp(SYN), address, options=b"\x01" * 12 + b"\x01\x10\x01\x01")) == REFUSE
    assert judge(parts, ip(TCP, tcp(SYN | FIN | RST), address)) == REFUSE
    whole = ip(TCP, tcp(SYN), address)
    assert {judge(parts, whole[:end]) for end in range(len(whole))} == {DROP}
    assert judge(parts, whole[:12] + b"\x81\0\0\x01" + whole[12:]) == DROP
    assert judge(parts, ip(TCP, tcp(SYN), f"::ffff:{address}", "fd00::2")) == DROP


class Flows:
    def __init__(self, parts, guest=GUEST, peer=PUBLIC):
        self.parts, self.guest, self.peer = parts, guest, peer
        self.flows = ctypes.pointer(ctypes.c_void_p())

    def send(self, flags, sequence, acknowledged=0, port=4000):
        frame = ip(TCP, tcp(flags, (port, 80), sequence, acknowledged), self.peer, self.guest)
        return self.parts.note(self.flows, True, frame, size(frame))

    def inward(self, flags, sequence, acknowledged=0, data=b""):
        segment = tcp(flags, (80, 4000), sequence, acknowledged, data)
        return ip(TCP, segment, self.guest, self.peer, macs=GUEST_MAC + PEER_MAC)

    def receive(self, *segment):
        frame = self.inward(*segment)
        return self.parts.note(self.flows, False, frame, size(frame))

    def connect(self, first=500):
        assert self.send(SYN, 100) and self.receive(SYN | ACK, first, 101) and self.send(ACK, 101, first + 1)

    def resets(self):
        buffer, found = ctypes.create_string_buffer(128), []
        while length := self.parts.next_reset(self.flows, buffer):
            found.append(buffer.raw[:length])
        return found

    def fork(self):
        self.parts.flows_orphan(self.flows)
        return self.resets()


@pytest.mark.parametrize("ends", [(GUEST, PUBLIC), ("fd00::2", "fd00::1")])
def test_reset_is_exact(parts, ends):
    flows = Flows(parts, *ends)
    flows.connect()
    assert flows.resets() == []
    assert flows.fork() == [flows.inward(RST | ACK, 501, 101)]
    assert flows.fork() == []


def test_reset_covers_data_that_the_guest_may_not_have_taken(parts):
    flows = Flows(parts)
    flows.connect(first=2**32 - 5)
    flows.receive(ACK, 2**32 - 4, 101, bytes(10))
    assert flows.fork() == [flows.inward(RST | ACK, 6, 101), flows.inward(RST | ACK, 2**32 - 4, 101)]
    assert not flows.send(ACK, 101, 2) and not flows.receive(ACK, 6, 101)
    assert flows.resets() == [flows.inward(RST | ACK, 2, 101)]
    assert not flows.send(RST, 101) and flows.resets() == []
    flows.connect()


def test_only_open_connections_are_reset(parts):
    flows = Flows(parts)
    flows.send(SYN, 100)
    assert flows.fork() == [flows.inward(RST | ACK, 0, 101)]
    flows.connect()
    flows.send(FIN | ACK, 101, 501)
    flows.receive(FIN | ACK, 501, 102)
    assert flows.fork() == []
    assert flows.receive(SYN, 900) and flows.send(SYN | ACK, 7, 901)
    assert flows.fork() == [flows.inward(RST | ACK, 901, 8)]


def test_quietest_connections_are_forgotten_at_the_limit(parts):
    flows = Flows(parts)
    for port in range(MAX_FLOWS + 10):
        assert flows.send(ACK, 1, 1, port)
    assert [struct.unpack_from("!H", reset, 36)[0] for reset in flows.fork()] == [*range(10, MAX_FLOWS + 10)]


def arp(operation, sender, target):
    return b"\x08\x06" + struct.pack("!HHBBH6s4x6s4x", 1, 0x800, 6, 4, operation, sender, target)


def dhcp(mac):
    return bytes(28) + mac + bytes(202) + b"\x63\x82\x53\x63\x35\x01\x03\0\0\x3d\x07\x01" + mac + b"\xff"


def sent_with(mac):
    macs = PEER_MAC + mac
    return [
        macs + arp(1, mac, bytes(6)),
        ip(UDP, udp(67, 68, dhcp(mac)), GATEWAY, macs=macs),
        ip(UDP, udp(69, 68, dhcp(GUEST_MAC)), GATEWAY, macs=macs),
        ip(ICMP6, b"\x85" + bytes(7) + b"\x01\x01" + mac, "ff02::2", "fe80::2", macs=macs),
        ip(ICMP6, b"\x88" + bytes(23) + b"\x02\x01" + mac, "fe80::1", "fe80::2", macs=macs),
    ]


def received_with(mac):
    return [
        mac + PEER_MAC + arp(2, PEER_MAC, mac),
        b"\xff" * 6 + PEER_MAC + arp(1, PEER_MAC, bytes(6)),
        ip(UDP, udp(68, 67, dhcp(mac)), GUEST, GATEWAY, macs=b"\xff" * 6 + PEER_MAC),
    ]


def test_macs_change_both_ways(parts):
    mask = bytes.fromhex("00a1b2c3d4e5")
    new = bytes(a ^ b for a, b in zip(GUEST_MAC, mask, strict=True))

    def changed(frame, sent):
        buffer = ctypes.create_string_buffer(frame, len(frame))
        parts.change_macs(mask, sent, buffer, size(frame))
        return buffer.raw

    assert [changed(frame, True) for frame in sent_with(GUEST_MAC)] == sent_with(new)
    assert [changed(frame, False) for frame in received_with(new)] == received_with(GUEST_MAC)


@pytest.mark.parametrize("record", [b"\xff" * 480, b"\x1b" * 480, random.Random(1).randbytes(480)])
def test_status_from_a_spoilt_record(parts, record):
    text, summary = ctypes.create_string_buffer(8192), ctypes.create_string_buffer(1024)
    parts.show(record, text, size(text), summary)
    shown = json.loads(text.value)
    assert len(shown["forwards"]) <= 64 and len(shown["taps"]) <= 8
    assert summary.value.decode("ascii").isprintable()
    assert all(len(tap["name"]) < 16 for tap in shown["taps"])


def narrow(parts, closed, rules, keys=""):
    """Returns the refusal, if there is one."""
    error = ctypes.create_string_buffer(512)
    failed = parts.narrow(f"mode=user{keys}".encode(), closed, rules.encode(), error)
    return error.raw[4:].partition(b"\0")[0].decode() if failed else None


def reaches(parts, address, keys, closed=None):
    return judge(parts, ip(UDP, udp(53), str(address)), keys, closed) == PASS


def flattened(parts, keys, closed):
    rules = (ctypes.c_uint32 * 3 * 256)()
    count = parts.flatten(f"mode=user{keys}".encode(), closed, rules)
    assert count >= 0
    return "".join(
        f",{'allow' if allow else 'deny'}={IPv4Address(first)}/{bits}" for first, bits, allow in rules[:count]
    )


def rules_let_by(rules, address):
    address = IPv4Address("127.0.0.1") if str(address) == GATEWAY else address
    matches = [(network.prefixlen, kind == "deny") for kind, network in rules if address in network]
    return not matches or not max(matches)[1]


@pytest.mark.parametrize("seed", range(30))
def test_forks_reach_what_every_generation_allows_and_a_saved_vm_the_same(parts, seed):
    chance = random.Random(seed)
    centres = [PUBLIC, OWN, NAME_SERVER, "10.1.2.3", "127.0.0.1", "223.255.255.255"]
    networks = [IPv4Network((at, bits), False) for at in centres for bits in (0, 3, 8, 23, 30, 32)]
    edges = {int(network[end]) + step for network in networks for end in (0, -1) for step in (-1, 0, 1)}
    addresses = [IPv4Address(edge % 2**32) for edge in edges] + [IPv4Address(GATEWAY)]
    keys = chance.choice(["", ",allow=10.0.0.0/8,deny=10.1.2.0/24", f",allow=0.0.0.0/0,deny={PUBLIC}"])
    expected = {address for address in addresses if reaches(parts, address, keys)}
    closed = nothing_closed()
    for _ in range(3):
        while True:
            rules = [
                (kind, chance.choice(networks)) for kind in ("deny", "allow", "deny")[: chance.randint(1, 3)]
            ]
            if not narrow(parts, closed, ",".join(f"{kind}={network}" for kind, network in rules), keys):
                break
        expected = {address for address in expected if rules_let_by(rules, address)}
        assert {address for address in addresses if reaches(parts, address, keys, closed)} == expected
        saved = flattened(parts, keys, closed)
        assert {address for address in addresses if reaches(parts, address, saved)} == expected


@pytest.mark.parametrize(
    ("rules", "saying"),
    [
        ("none,allow=10.0.0.0/8", "never widens"),
        ("none,allow=127.0.0.1", "never widens"),
        (f"none,allow={PUBLIC}", "never widens"),
        (f"allow={OWN}", "add deny=0.0.0.0/0"),
        (f"deny={GATEWAY}", "use deny=127.0.0.0/8"),
        ("deny=10.0.0.1/8", "bits set beyond"),
        ("forward=80", "takes only"),
        ("", "takes only"),
    ],
)
def test_fork_that_would_widen_or_do_nothing_is_refused(parts, rules, saying):
    closed = nothing_closed()
    assert narrow(parts, closed, f"deny={PUBLIC}") is None
    assert saying in narrow(parts, closed, rules)


def test_closed_ranges_have_a_limit(parts):
    closed = nothing_closed()
    for part in range(2):
        assert narrow(parts, closed, ",".join(f"deny=11.{part}.{number}.1" for number in range(256))) is None
    assert "512 separate ranges" in narrow(parts, closed, "deny=12.0.0.1")
