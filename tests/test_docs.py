"""The examples in the docs print what the docs say."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from streamer.cli.main import streamer
from tests.databases import program
from tests.running import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    fence = re.compile(f"```{language}\n(.*?)```", re.DOTALL)
    return [pytest.param(block, id=page.name) for page in PAGES for block in fence.findall(page.read_text())]


@pytest.fixture(autouse=True)
def _as_in_a_clone(_work_in_a_new_folder):
    shutil.copytree(FIXTURES, "fixtures")
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("example", examples("python"))
def test_python_examples(example):
    with open("example.py", "w") as file:
        file.write(example)
    assert subprocess.run([sys.executable, "example.py"], capture_output=True, check=True).stderr == b""


@pytest.mark.parametrize("example", examples("console"))
def test_console_examples(example):
    if "$ sqlite3" in example:
        program("sqlite3", hint="install sqlite3")
    environment = os.environ | {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "COLUMNS": "100",
    }
    for step in re.split(r"^\$ ", example, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        assert subprocess.check_output(command, shell=True, text=True, env=environment) == shown


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = {name for command in streamer.commands.values() for p in command.params for name in p.opts}
    assert [name for name in options if name.startswith("--") and name not in text] == []
