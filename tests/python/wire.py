"""Files byte by byte, for those that no library would write."""

import struct


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field of a protobuf message: an integer, or text, bytes or a message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def sections(data):
    """Reads an engine file as docs/engine-files.md specifies it, into {(kind, name): (offset, size)}."""
    magic, version, directory_bytes, _ = struct.unpack_from("<8sQQQ", data)
    assert (magic, version) == (b"\x89KILN\r\n\x1a", 1)
    found, position = {}, 32
    while position < 32 + directory_bytes:
        kind, offset, size, _, name_bytes = struct.unpack_from("<5Q", data, position)
        position += 40 + name_bytes
        found[kind, data[position - name_bytes : position].decode()] = offset, size
    return found
