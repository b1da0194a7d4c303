"""Making Beam's Java servers listen on loopback alone.

Beam gives its job, artifact and worker services a loopback address, and then passes only the port on to gRPC, which
listens on every interface. No option changes that. So the one call is corrected in a copy of Beam's class, which goes
before Beam's jar on the class path and travels with the job to the TaskManagers. Editing the class file needs no
compiler, and works on every system and version of Java. Its layout is in chapter 4 of the JVM Specification.
"""

import struct
import zipfile
from pathlib import Path

FACTORY = "org/apache/beam/sdk/fn/server/ServerFactory$InetSocketAddressServerFactory.class"

_COUNT_AT, _POOL_AT = 8, 10
_TEXT, _LONG, _DOUBLE, _METHOD, _NAME_AND_TYPE = 1, 5, 6, 10, 12
#: The size of each other kind of constant, with its tag.
_SIZES = {3: 5, 4: 5, 5: 9, 6: 9, 7: 3, 8: 3, 9: 5, 10: 5, 11: 5, 12: 5, 15: 4, 16: 3, 17: 5, 18: 5, 19: 3, 20: 3}
_NOTHING, _CALL_VIRTUAL, _CALL_STATIC = b"\0", b"\xb6", b"\xb8"


class UnknownServerCode(Exception):
    """The jar does not start its servers in the way that is known here."""


def write_loopback_jar(beam_jar: str, path: Path) -> None:
    with zipfile.ZipFile(beam_jar) as beam:
        if FACTORY not in beam.namelist():
            raise UnknownServerCode
        corrected = _with_whole_address(beam.read(FACTORY))
    with zipfile.ZipFile(path, "w") as jar:
        jar.writestr(FACTORY, corrected)


def _with_whole_address(class_file: bytes) -> bytes:
    """Turn forPort(address.getPort()) into forAddress(address)."""
    pool, rest = _split(class_file)
    for_port, get_port = _method(pool, b"forPort"), _method(pool, b"getPort", b"java/net/InetSocketAddress")
    if not for_port and _method(pool, b"forAddress"):
        return class_file
    call = _CALL_STATIC + struct.pack(">H", for_port)
    port_of_address = _CALL_VIRTUAL + struct.pack(">H", get_port)
    if port_of_address + call not in rest:
        raise UnknownServerCode
    # Were forPort called anywhere else, Java would now refuse to load the class, and so open nothing.
    builder, _ = _parts(pool[for_port])
    name = len(pool)
    pool += [
        _text(b"forAddress"),
        _text(b"(Ljava/net/SocketAddress;)L%s;" % _name(pool, builder)),
        struct.pack(">BHH", _NAME_AND_TYPE, name, name + 1),
    ]
    pool[for_port] = struct.pack(">BHH", _METHOD, builder, name + 2)
    rest = rest.replace(port_of_address + call, _NOTHING * len(port_of_address) + call)
    return b"".join([class_file[:_COUNT_AT], struct.pack(">H", len(pool)), *pool, rest])


def _split(class_file: bytes) -> tuple[list[bytes], bytes]:
    """The constants by their numbers, and what follows them. Number 0 and the one after a long or double are unused."""
    pool, at = [b""], _POOL_AT
    while len(pool) < int.from_bytes(class_file[_COUNT_AT:_POOL_AT]):
        tag = class_file[at]
        size = 3 + int.from_bytes(class_file[at + 1 : at + 3]) if tag == _TEXT else _SIZES[tag]
        pool += [class_file[at : at + size], b""] if tag in (_LONG, _DOUBLE) else [class_file[at : at + size]]
        at += size
    return pool, class_file[at:]


def _method(pool: list[bytes], name: bytes, class_ending: bytes = b"/NettyServerBuilder") -> int:
    """The number of the constant that refers to a method, or 0."""
    for number, constant in enumerate(pool):
        if constant and constant[0] == _METHOD:
            owner, member = _parts(constant)
            if _name(pool, owner).endswith(class_ending) and _name(pool, member) == name:
                return number
    return 0


def _parts(method: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">HH", method, 1)


def _name(pool: list[bytes], number: int) -> bytes:
    """The name of a class or a member. Both kinds of constant start with the number of their name."""
    return pool[int.from_bytes(pool[number][1:3])][3:]


def _text(text: bytes) -> bytes:
    return struct.pack(">BH", _TEXT, len(text)) + text
