import gzip
import logging
import os
import threading
from pathlib import Path

import anyio
import pytest

from streamer.errors import StreamerError
from streamer.job import TracesJob
from streamer.runners.once import run
from streamer.runners.plan import plan
from streamer.sources import pipe
from tests.model import span_line
from tests.running import FIXTURES, cli, read_jsonl, run_traces, wait_for

SHOP = (FIXTURES / "shop.log").read_bytes()
TREES = (FIXTURES / "shop.traces.jsonl").read_bytes()


def make_logs(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(span_line(name))


def ids():
    return [trace["id"] for trace in read_jsonl("out.jsonl")]


def test_a_folder_is_read_in_name_order_without_hidden_or_unfinished_files():
    make_logs("d/b.log", "d/a/z.log", "d/c", "d/.hidden", "d/.git/x", "d/e.tmp", "d/f.part")
    os.symlink("..", "d/a/loop")
    os.symlink("b.log", "d/current")
    os.symlink("nowhere", "d/broken")
    os.mkfifo("d/pipe")
    run_traces("d")
    assert ids() == ["d/a/z.log", "d/b.log", "d/c"]


def test_include_exclude_and_globs():
    make_logs("d/a.log", "d/b.txt", "d/old/c.log", "d/new/d.log", "[x].log")
    run_traces("d", include=("*.log",), exclude=("old",))
    assert ids() == ["d/a.log", "d/new/d.log"]
    run_traces("d/**/*.log", "[x].log")
    assert ids() == ["d/a.log", "d/new/d.log", "d/old/c.log", "[x].log"]
    with pytest.raises(StreamerError, match=r"found no files to read in d/\*\.gz"):
        run_traces("d/*.gz")


@pytest.mark.parametrize("given", ["d", "d/**/*.log", "d/**"])
def test_patterns_as_people_spell_them(given):
    make_logs("d/a.log", "d/x/old/b.log")
    for pattern in ("old", "old/", "old/*", "**/old/**", "./x/old"):
        run_traces(given, exclude=(pattern,))
        assert ids() == ["d/a.log"]
    run_traces(given, include=("**/*.log",))
    assert len(ids()) == 2
    run_traces(given, include=("old/*",))
    assert ids() == ["d/x/old/b.log"]


def test_inputs_keep_the_order_given():
    make_logs("a", "b", "c", "d", "-e")
    cli("c", "-i", "a", "d", "-qo", "out.jsonl", "--input=b", "--", "-e")
    assert ids() == ["c", "a", "d", "b", "-e"]


def test_a_job_never_reads_its_own_files():
    Path("a.log").write_bytes(SHOP + b"junk\n")
    for _ in range(2):
        cli(".", "-o", "out.jsonl", "--stats", "stats.json", "--log-file", "run.log")
        assert read_jsonl("stats.json")[0]["read"] == 10


@pytest.mark.parametrize("chunk_size", [100, 1 << 20])
def test_line_ends_and_a_byte_order_mark_change_no_byte(chunk_size):
    for data in (
        b"\xef\xbb\xbf" + SHOP,
        SHOP.rstrip(),
        SHOP.replace(b"\n", b"\r\n"),
        SHOP.replace(b"\n", b"\r"),
    ):
        Path("a.log").write_bytes(data)
        run_traces("a.log", chunk_size=chunk_size)
        assert Path("out.jsonl").read_bytes() == TREES


def test_gzip_with_several_members_and_padding():
    Path("a.LOG.GZ").write_bytes(
        gzip.compress(SHOP[:100]) + gzip.compress(b"") + gzip.compress(SHOP[100:]) + bytes(99)
    )
    for chunk_size in (7, 1 << 20):
        run_traces("a.LOG.GZ", chunk_size=chunk_size)
        assert sorted(Path("out.jsonl").read_bytes().splitlines()) == sorted(TREES.splitlines())


def test_gzip_cut_anywhere_or_damaged_fails():
    whole = gzip.compress(SHOP)
    flipped = whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:]
    for data in [
        flipped,
        b"\0" + whole[1:],
        whole + b"trailing text",
        *(whole[:size] for size in range(0, len(whole), 3)),
    ]:
        Path("a.gz").write_bytes(data)
        with pytest.raises(StreamerError, match=r"a\.gz is (truncated|damaged)"):
            run_traces("a.gz")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252", "utf-8-sig"])
def test_other_encodings(encoding):
    Path("a.log").write_bytes(
        (span_line("é€") + span_line("é€", "a", "b") + span_line("u", "x")).encode(encoding)
    )
    assert run_traces("a.log", encoding=encoding, chunk_size=5).rejected == {"orphan": 1}
    assert ids() == ["é€"]


def test_bytes_outside_the_named_encoding_are_malformed():
    Path("a.log").write_bytes((span_line("t") + span_line("é")).encode())
    assert run_traces("a.log", encoding="ascii").rejected == {"malformed": 1}


def test_stdin_as_a_pipe_a_file_and_empty():
    assert cli(input=SHOP).stdout == TREES
    with open(FIXTURES / "shop.log") as file:
        assert cli("-", stdin=file).stdout == TREES
    assert cli().stdout == b""


def test_a_named_pipe_that_is_quiet_at_first(monkeypatch, caplog):
    monkeypatch.setattr(pipe, "QUIET_SECONDS", 0.01)
    os.mkfifo("pipe")

    def write_after_the_hint():
        wait_for(lambda: caplog.records)
        Path("pipe").write_bytes(SHOP)

    writer = threading.Thread(target=write_after_the_hint)
    with caplog.at_level(logging.WARNING):
        writer.start()
        run_traces("pipe")
        writer.join()
    assert Path("out.jsonl").read_bytes() == TREES
    assert caplog.text.count("pipe is open but quiet") == 1


def test_a_growing_log_is_read_to_its_size_at_the_start():
    make_logs("a.log")
    planned = plan(TracesJob(input=("a.log",), output="out.jsonl"))
    with open("a.log", "a") as file:
        file.write(span_line("later"))
    assert anyio.run(run, planned).read == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda: os.truncate("a.log", 5), "truncated"), (lambda: os.replace("b.log", "a.log"), "replaced")],
)
def test_a_log_rotated_under_the_job_fails_it(change, message):
    make_logs("a.log", "b.log")
    planned = plan(TracesJob(input=("a.log",), output="out.jsonl"))
    change()
    with pytest.raises(StreamerError, match=message):
        anyio.run(run, planned)


def test_csv_names_the_files_that_it_passes_over():
    os.mkdir("d")
    for name in ("a.csv", "c.dat"):
        Path("d", name).write_text("x\n1\n")
    for given in ("d", "d/*"):
        assert f"{given}: skipped c.dat; --include chooses other files" in cli("csv", given).stderr


def test_an_archive_on_stdin_is_called_one():
    assert "stdin is compressed" in cli("csv", input=(FIXTURES / "feed.zip").read_bytes(), status=1).stderr
