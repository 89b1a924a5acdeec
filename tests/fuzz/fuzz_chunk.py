"""Writes seeds for fuzz_chunk.c: publish frames with a sub-entry in each compression."""
import gzip
import struct
import sys
from pathlib import Path

MESSAGE = b"\x00\x53\x72\xc1\x10\x02\xa3\x0ax-exchange\xa1\x01e\x00\x53\x75\xa0\x01m"
PLAIN = 2 * (struct.pack(">I", len(MESSAGE)) + MESSAGE)
SIZE = len(PLAIN)
# Each format can hold bytes as they are, which spares the seeds a compressor.
PACKED = [
    PLAIN,
    gzip.compress(PLAIN),
    b"\xff\x06\0\0sNaPpY\0" + (SIZE + 7).to_bytes(3, "little") + bytes([0, 0, 0, 0, SIZE, 60 << 2, SIZE - 1]) + PLAIN,
    b"\x04\x22\x4d\x18\x60\x40\x82" + struct.pack("<I", SIZE | 1 << 31) + PLAIN + bytes(4),
    b"\x28\xb5\x2f\xfd\x20" + bytes([SIZE]) + (SIZE << 3 | 1).to_bytes(3, "little") + PLAIN,
]

for compression, packed in enumerate(PACKED):
    entry = struct.pack(">QBHII", 1, 0x80 | compression << 4, 2, SIZE, len(packed)) + packed
    Path(sys.argv[1], f"compression-{compression}").write_bytes(struct.pack(">HHBI", 2, 1, 0, 1) + entry)
Path(sys.argv[1], "filtered").write_bytes(struct.pack(">HHBIQH2sI", 2, 2, 0, 1, 1, 2, b"eu", len(MESSAGE)) + MESSAGE)
