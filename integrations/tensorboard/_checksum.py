"""The checksum that follows a record's length and its content in an event file."""

import struct


def checksum(crc32c: int) -> bytes:
    return struct.pack("<I", ((crc32c >> 15 | crc32c << 17) + 0xA282EAD8) & 0xFFFFFFFF)
