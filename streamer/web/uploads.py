"""Stores files that the dashboard's page uploads, under the folder of --root."""

import os
import tempfile
from collections.abc import AsyncIterable
from itertools import count

import anyio

from streamer.errors import UsageError, explained
from streamer.names import display_name
from streamer.web.root import Root

MAX_UPLOAD_BYTES = 2 << 30
_FOLDER = "uploads"


async def store_upload(root: Root, name: str, stated_size: int, blocks: AsyncIterable[bytes]) -> str:
    """Stores a file, and returns its path from the root. One that is refused or breaks off leaves nothing."""
    if not name or name.startswith(".") or "/" in name or not name.isprintable():
        raise UsageError(f'"{display_name(name)}" is no name for an upload; rename the file')
    _require_within_limit(stated_size)
    folder = os.path.join(root.path, _FOLDER)
    root.require(folder)
    with explained(f"store {name}"):
        os.makedirs(folder, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".upload-") as partial:
            file = anyio.wrap_file(partial.file)
            size = 0
            async for block in blocks:
                size += len(block)
                _require_within_limit(size)
                await file.write(block)
            await file.flush()
            return root.shown(_link_under_free_name(root, partial.name, folder, name))


def _require_within_limit(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise UsageError(f"an upload may have {MAX_UPLOAD_BYTES >> 30} GiB; copy a larger file to the folder")


def _link_under_free_name(root: Root, stored: str, folder: str, name: str) -> str:
    """Gives a file its name, in a numbered subfolder if that is taken, since the name becomes a table's."""
    for number in count(1):
        subfolder = folder if number == 1 else os.path.join(folder, str(number))
        root.require(subfolder)
        path = os.path.join(subfolder, name)
        try:
            os.makedirs(subfolder, exist_ok=True)
            os.link(stored, path)  # Unlike a rename, this never overwrites.
        except FileExistsError:
            continue
        break
    return path
