from array import array

from streamer.logs.compiled.consultant import ChunkConsultant, Consultant

class Reader:
    is_spent: bool
    def __init__(self, consultant: Consultant) -> None: ...
    def read(
        self,
        chunk: ChunkConsultant,
        carried: list[tuple[int, bytes]],
        data: bytes,
        held: list[int],
        keeps_text: bool,
    ) -> tuple[bytes, array[int], int, int]: ...
