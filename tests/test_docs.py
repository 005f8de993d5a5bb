"""The examples in the docs print what the docs say."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from streamer.cli.main import streamer
from tests.running import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_console_examples(example):
    shutil.copytree(FIXTURES, "fixtures")
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    for step in re.split(r"^\$ ", example, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        assert subprocess.check_output(command, shell=True, text=True, env=environment) == shown


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = {name for command in streamer.commands.values() for p in command.params for name in p.opts}
    assert [name for name in options if name.startswith("--") and name not in text] == []
