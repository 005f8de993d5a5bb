import gzip
import io
import random
import subprocess
from pathlib import Path

import pytest

from streamer.errors import StreamerError
from streamer.sources.codecs.codec import Inflater, codec_by_content
from tests.databases import program
from tests.packing import CODECS
from tests.running import FIXTURES, cli, files_here, read_jsonl, run_csv, run_traces
from tests.sources.test_zip import ROWS, TABLE
from tests.webserver import Server

SHOP, TREES = (FIXTURES / "shop.log").read_bytes(), (FIXTURES / "shop.traces.jsonl").read_bytes()
each_codec = pytest.mark.parametrize("suffix", CODECS)


@each_codec
@pytest.mark.parametrize("seed", range(15))
def test_streams_and_padding_in_blocks_of_any_size(suffix, seed):
    rng = random.Random(seed)
    parts = [
        rng.choice([b"", TABLE[: rng.randrange(3000)], bytes(70_000), rng.randbytes(500)]) for _ in range(3)
    ]
    packed = b"".join(CODECS[suffix](part) + bytes(rng.choice([0, 0, 4])) for part in parts)
    inflater, size, step = (
        Inflater("", codec_by_content(packed)),
        rng.choice([7, 1000, 1 << 20]),
        rng.choice([1, 13, 1 << 20]),
    )
    blocks = [
        block for at in range(0, len(packed), step) for block in inflater.feed(packed[at : at + step], size)
    ]
    inflater.finish()
    assert b"".join(blocks) == b"".join(parts)
    assert all(0 < len(block) <= size for block in blocks)


def test_a_gzip_header_with_a_name_may_be_cut_anywhere():
    with gzip.GzipFile("a long name.csv", "w", fileobj=(file := io.BytesIO())) as packed:
        packed.write(TABLE)
    data = file.getvalue() * 2
    for at in [*range(1, 40), *range(len(data) // 2 - 10, len(data) // 2 + 40)]:
        inflater = Inflater("", codec_by_content(data))
        assert (
            b"".join(block for part in (data[:at], data[at:]) for block in inflater.feed(part, 5000))
            == TABLE * 2
        )


@pytest.mark.parametrize("command", ["gzip", "zstd", "pzstd", "xz", "bzip2"])
def test_what_the_commands_write_is_read_from_a_pipe(command):
    packed = subprocess.check_output([program(command, hint=f"install {command}"), "-c"], input=SHOP)
    assert cli(input=packed).stdout == TREES


@each_codec
def test_cut_anywhere_or_damaged_fails_and_publishes_nothing(suffix):
    whole, name = CODECS[suffix](SHOP), f"a.{suffix}"
    flipped = [
        whole[:at] + bytes([whole[at] ^ 64]) + whole[at + 1 :]
        for at in (0, 1, len(whole) // 2, len(whole) - 3)
    ]
    for data in [
        *flipped,
        whole + b"trailing text",
        *(whole[:size] for size in (1, 2, *range(0, len(whole), 7))),
    ]:
        Path(name).write_bytes(data)
        with pytest.raises(StreamerError, match=rf"a\.{suffix} is (truncated|damaged)"):
            run_traces(FIXTURES / "shop.log", name)
        assert files_here() == [name]


@each_codec
def test_a_url_that_is_compressed_whatever_its_name_or_is_not(suffix):
    table = TABLE + b"".join(
        b"%d,%b\n" % (n, random.Random(n).randbytes(99).hex().encode()) for n in range(3000)
    )
    for name, data in [
        (f"t.csv.{suffix}", table),
        (f"t.csv.{suffix}", CODECS[suffix](table)),
        ("t", CODECS[suffix](table)),
    ]:
        with Server(data) as server:
            stats = run_csv(f"{server.url}/{name}", output="out/")
        assert (stats.written, read_jsonl("out/t.jsonl")[:3000], stats.fetched_bytes) == (
            6000,
            ROWS,
            len(data),
        )


def test_an_inflated_file_in_another_encoding_and_a_login_page():
    Path("t.csv.gz").write_bytes(TABLE.decode().encode("utf-16"))
    assert run_csv("t.csv.gz", encoding="utf-16").tables == {"t": 3000}
    Path("t.csv.gz").write_text("<!DOCTYPE html><title>Sign in</title>")
    with pytest.raises(StreamerError, match="login page"):
        run_csv("t.csv.gz")


def test_text_that_starts_like_bzip2_is_text():
    Path("t.csv").write_text("BZh9,b\n1,2\n")
    assert run_csv("t.csv").written == 1


def test_a_followed_pipe_that_is_compressed_is_refused():
    assert (
        "stdin is compressed"
        in cli("--follow", "--state", "state", input=gzip.compress(SHOP), status=1).stderr
    )


def test_a_zstd_window_past_the_limit_is_not_called_damage():
    command = [program("zstd", hint="install zstd"), "--long=28"]
    Path("t.csv.zst").write_bytes(subprocess.run(command, input=TABLE, capture_output=True).stdout)
    with pytest.raises(StreamerError, match="window of over 128 MiB"):
        run_csv("t.csv.zst")
