"""Each way to fail gives one message, and leaves the earlier output and nothing else."""

import gzip
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.model import span_line
from tests.running import COMMAND, FIXTURES, cli, files_here, wait_for

EARLIER = '{"id":"earlier"}\n'
LOG = "".join(span_line(f"t{n}") for n in range(100_000)).encode()


@pytest.fixture(autouse=True)
def _nothing_changes(_work_in_a_new_folder):
    Path("out.jsonl").write_text(EARLIER)
    Path("big.log").write_bytes(LOG)
    Path("cut.gz").write_bytes(gzip.compress(LOG, 1)[:-2000])
    before = files_here()
    yield
    assert files_here() == before
    assert Path("out.jsonl").read_text() == EARLIER


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["big.log", "missing.log"], 1, "cannot read missing.log: No such file"),
        (["cut.gz"], 1, "cut.gz is truncated"),
        (["out.jsonl"], 2, "out.jsonl is an input and also the --output"),
        (["big.log", "-o", "/dev/full"], 1, "cannot write /dev/full: No space left"),
        (["big.log", "-o", "no/out.jsonl"], 1, "cannot write no/out.jsonl: No such file"),
        (["big.log", "--stats", "no/stats.json"], 1, "cannot write no/stats.json"),
        (["big.log", "--temp-dir", "no"], 1, "--temp-dir"),
        (["big.log", "-o", "rows.CSV"], 2, "names a format"),
        (["big.log", "-m", "fast"], 2, "--mode must be one of"),
        (["big.log", "--buffer-size", "0"], 2, "at least 1"),
        (["big.log", "--encoding", "base64"], 2, "no text encoding"),
        (["big.log", "--rejects", "new/"], 2, "--rejects needs the name of a file"),
        (["big.log", "-o", "-", "--rejects", "/dev/stdout"], 2, "--output and --rejects are both"),
        (["big.log", "-o", "a", "-o", "b"], 2, "--output is given more than once"),
        (["big.log", "--bogus"], 2, "No such option"),
        (["\x1bcx\n.log"], 1, r"cannot read \x1bcx\n.log"),
        (["big.log", "-o", "ftp://me:p@ss/w?rd@host/db?token=1"], 2, "ftp://host/db:"),
    ],
)
def test_mistakes(args, status, message):
    [line] = cli(*args, *([] if "-o" in args else ["-o", "out.jsonl"]), status=status).stderr.splitlines()
    assert message in line


def test_a_write_that_fails_half_way():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    options = "-o", "out.jsonl", "--chunk-size", "500000"  # The limit is on shared memory too.
    [line] = cli("big.log", *options, status=1, preexec_fn=limit_files).stderr.splitlines()
    assert "cannot write out.jsonl: File too large" in line


def test_a_full_disk(tmp_path_factory):
    disk = tmp_path_factory.mktemp("disk")
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        (disk / "out.jsonl").write_text(EARLIER)
        [line] = cli("big.log", "-o", disk / "out.jsonl", status=1).stderr.splitlines()
        assert "out.jsonl: No space left" in line
        [line] = cli("-o", "out.jsonl", "--temp-dir", disk, input=LOG, status=1).stderr.splitlines()
        assert "No space left on device; name another folder with --temp-dir" in line
        assert [path.read_text() for path in disk.iterdir()] == [EARLIER]
    finally:
        subprocess.run(["umount", disk], check=True)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def job_in_mid_run():
    command = [*COMMAND, "-o", "out.jsonl", "--workers", "2"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, process_group=0
    ) as job:
        try:
            job.stdin.write(LOG * 2)
            workers = wait_for(psutil.Process(job.pid).children)
            yield job, workers
            wait_for(lambda: all(map(is_gone, workers)))
        finally:
            job.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interrupted(stop):
    with job_in_mid_run() as (job, _):
        os.killpg(job.pid, stop)
        assert job.wait(30) == 128 + stop
        assert (
            job.stderr.read().decode()
            == f"streamer: error: interrupted by {stop.name}; nothing was published\n"
        )


def test_a_killed_worker():
    with job_in_mid_run() as (job, workers):
        workers[0].kill()
        with suppress(BrokenPipeError):
            job.stdin.write(LOG * 2)
        job.stdin.close()
        assert job.wait(30) == 1
        [line] = job.stderr.read().decode().splitlines()
        assert f"worker {workers[0].pid} died (Killed" in line


def test_workers_exit_after_kill_9_of_the_parent():
    with job_in_mid_run() as (job, _):
        job.kill()
        assert job.stderr.read() == b""


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_reader_that_leaves_or_stalls(interrupt):
    with subprocess.Popen([*COMMAND, "big.log"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline().startswith(b'{"id":')
        if interrupt:
            job.send_signal(signal.SIGINT)
            assert job.wait(30) == 130
        else:
            job.stdout.close()
            assert (job.wait(30), job.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ("MemoryError()", "ran out of memory"),
        ("""RuntimeError("can't start new thread")""", "cannot start a thread"),
    ],
)
def test_a_shortage_is_a_message(error, message):
    code = f"import threading, streamer.cli.main as m\ndef fail(_): raise {error}\nthreading.Thread.start = fail\nm.main()"
    done = subprocess.run([sys.executable, "-c", code, FIXTURES / "shop.log"], capture_output=True, text=True)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False)
