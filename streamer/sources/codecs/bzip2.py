"""bzip2."""

from streamer.sources.codecs.codec import Codec, Decompressor


def _new() -> Decompressor:
    import bz2

    return bz2.BZ2Decompressor()


# Text could start with "BZh9", so the mark of the first block, or of the end, is part of each.
_MAGICS = tuple(b"BZh%d%b" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P\x90"))
CODEC = Codec("bzip2", (".bz2",), _MAGICS, _new)
