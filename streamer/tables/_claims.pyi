from streamer.engine.shelf import Shelf
from streamer.tables import keys

class PackedClaims(keys.PackedClaims):
    def __init__(self, shelf: Shelf | None = None, block_bits: int = 18) -> None: ...
