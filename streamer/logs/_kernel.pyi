from array import array

from streamer.logs.plans import Planner

class Reader:
    def __init__(self, planner: Planner, is_wrapped: bool, keeps_text: bool) -> None: ...
    def read(
        self, data: bytes, first_index: int
    ) -> tuple[bytes, array[int], int, list[tuple[int, int, int, bytes]]] | None: ...
