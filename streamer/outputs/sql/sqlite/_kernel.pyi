from collections.abc import Callable

from streamer.outputs.sql.sqlite.connection import Connection

def with_handle(connect: Callable[[], Connection]) -> tuple[Connection, int]: ...
def insert(
    handle: int, of_one: bytes, of_many: bytes, width: int, many: int, data: bytes
) -> tuple[int, int]: ...
