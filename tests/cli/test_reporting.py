import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from tests.model import span_line
from tests.running import COMMAND, FIXTURES, cli, read_jsonl


def test_summary_stats_and_log_file():
    done = cli(FIXTURES / "damaged.log", "-o", "out.jsonl", "--stats", "stats.json", "--log-file", "log")
    assert re.sub(r"[\d.]+ s\n", "T s\n", done.stderr).splitlines() == [
        "streamer: read 11 records and wrote 1 trace (mean size 2.0 records, mean depth 2.0) in T s",
        "streamer: rejected 2 conflict, 1 duplicate, 3 malformed, 3 orphan: see out.jsonl.rejects.jsonl",
    ]
    [stats] = read_jsonl("stats.json")
    assert (stats["read"], stats["written"], stats["traces"], stats["workers"]) == (11, 2, 1, 0)
    assert [list(entry) for entry in read_jsonl("log")] == [["time", "level", "source", "message"]] * 2


def test_quiet():
    assert cli(FIXTURES / "damaged.log", "-q").stderr == ""


def test_nothing_accepted_fails_with_the_likely_cause():
    Path("a.log").write_bytes(span_line().encode("utf-16"))
    *_, line = cli("a.log", "-o", "out.jsonl", "--log-file", "log", status=1).stderr.splitlines()
    assert "a.log:1, malformed" in line
    assert "--encoding" in line
    assert not Path("out.jsonl").exists()
    assert read_jsonl("log")[-1]["level"] == "error"


def test_a_file_name_that_is_not_text():
    name = os.fsdecode(b"caf\xe9.log")
    Path(name).write_text(span_line() + "junk\n")
    cli(name, "-o", "out.jsonl")
    assert read_jsonl("out.jsonl.rejects.jsonl")[0]["source"] == "caf\\udce9.log"


def test_a_terminal_gets_a_bar_with_a_rate():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command = [*COMMAND, "-o", "out.jsonl", "--chunk-size", "100"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal, env=environment, bufsize=0) as job:
        os.close(terminal)
        shown = b""
        while b"B/s" not in shown and b"bytes/s" not in shown:
            job.stdin.write(span_line().encode() * 20)
            shown += os.read(screen, 10_000)
    os.close(screen)
    assert b"reading" in shown
    assert job.returncode == 0


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "streamer", "traces", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--buffer-size" in done.stdout
    assert not re.search(r"\| +(anyio|asyncio|rich|msgspec)\b", done.stderr)
