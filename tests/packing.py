"""Compressed files and tar archives, as other programs make them."""

import bz2
import gzip
import io
import lzma
import sys
import tarfile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def _zstd(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})  # as the command does


CODECS = {"gz": gzip.compress, "zst": _zstd, "xz": lzma.compress, "bz2": bz2.compress}


def make_tar(members, format=tarfile.PAX_FORMAT):
    """A member's content may be a TarInfo's attributes instead."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for key, value in content.items():
                    setattr(info, key, value)
                content = b""
            info.size, info.mtime = len(content), 1773478800
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()
