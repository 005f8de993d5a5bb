"""Whether the compiled kernel is in use."""

import os
from importlib.util import find_spec
from typing import Literal


def kernel_in_use() -> Literal["compiled", "python"]:
    """It is, unless the install had no compiler or STREAMER_KERNEL=python turns it off."""
    is_off = os.environ.get("STREAMER_KERNEL") == "python"
    return "python" if is_off or not find_spec("streamer.traces._kernel") else "compiled"
