"""Keep a back end's ports, which have no authentication, to the host's stated address.

TensorFlow's server always binds to every interface, and has no setting for it. So its socket gets a filter, with which
Linux drops each packet that is meant for another of the machine's addresses.
"""

import contextlib
import ctypes
import socket
import struct
import sys
from ipaddress import ip_address

from shardmill.schema.settings import host_and_port

_SO_ATTACH_FILTER = 26
_LOAD_BYTE, _LOAD_WORD, _SHIFT_RIGHT, _SKIP_UNLESS_EQUAL, _RETURN = 0x30, 0x20, 0x74, 0x15, 0x06  # Classic BPF.
_IP_HEADER = 0xFFF00000  # SKF_NET_OFF
_DESTINATION_AT = {4: 16, 6: 24}
_WHOLE_PACKET = 0xFFFFFFFF


def interface_of(name: str) -> str | None:
    """The network interface that has this IP address."""
    import psutil  # One host does without it.

    interfaces = psutil.net_if_addrs().items()
    return next((interface for interface, own in interfaces if any(one.address == name for one in own)), None)


def confine(address: str) -> None:
    """Make this process's server on that port answer at that address alone, even on connections that it already has."""
    if sys.platform != "linux":
        return
    import psutil

    name, port = host_and_port(address)
    program = _filter(name or "")
    memory = ctypes.create_string_buffer(program)
    option = struct.pack("HP", len(program) // 8, ctypes.addressof(memory))
    for listens in (True, False):  # The server first, since it hands its filter to each later connection.
        for one in psutil.Process().net_connections("tcp"):
            if one.laddr.port == port and (one.status == psutil.CONN_LISTEN) == listens:
                closed_since = () if listens else (OSError,)
                with contextlib.suppress(*closed_since), socket.fromfd(one.fd, one.family, one.type) as copy:
                    copy.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, option)


def _filter(name: str) -> bytes:
    """A program that passes a packet only if its IP version and each word of its destination are this address's."""
    address = ip_address(name)
    steps = [(_LOAD_BYTE, _IP_HEADER), (_SHIFT_RIGHT, 4), (_SKIP_UNLESS_EQUAL, address.version)]
    for number, (word,) in enumerate(struct.iter_unpack(">I", address.packed)):
        steps += [(_LOAD_WORD, _IP_HEADER + _DESTINATION_AT[address.version] + 4 * number), (_SKIP_UNLESS_EQUAL, word)]
    steps += [(_RETURN, _WHOLE_PACKET), (_RETURN, 0)]
    return b"".join(
        struct.pack("HBBI", code, 0, len(steps) - at - 2 if code == _SKIP_UNLESS_EQUAL else 0, value)  # To the last.
        for at, (code, value) in enumerate(steps)
    )
