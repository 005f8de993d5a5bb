"""What one round will write. It is saved with the round's state, and is part of that format."""

import msgspec


class Append(msgspec.Struct):
    path: bytes
    offset: int  # the file's size before it
    data: bytes


class SavedRows(msgspec.Struct):
    """Lines for one table, with all that is needed to store them."""

    table: str
    columns: list[str]
    key: list[int] | None  # to update by
    data: bytes
    deletes: bool = False


class Unit(msgspec.Struct, array_like=True, gc=False):
    """The records behind one unit, which become rejects if the database refuses it."""

    places: list[int]
    texts: list[str]
    claims: list[tuple[str, bytes]] = []  # the keys that it holds


class Delivery(msgspec.Struct):
    """Line i of every target, with origin i, is one unit."""

    targets: list[SavedRows]
    origins: list[Unit]


class Batch(msgspec.Struct):
    appends: list[Append] = []
    loads: list[Delivery] = []
    number: int = 0  # counts the batches that have loads
