"""Zstandard."""

import sys

from streamer.sources.codecs.codec import Codec, Decompressor


def _new() -> Decompressor:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return zstd.ZstdDecompressor()


# A file from pzstd starts with a skippable frame.
_MAGICS = (b"\x28\xb5\x2f\xfd", *(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60)))
CODEC = Codec("zstd", (".zst", ".zstd"), _MAGICS, _new)
