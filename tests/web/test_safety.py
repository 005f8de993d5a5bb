import json
import os
import socket
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from streamer.engine.records import Reject
from streamer.tables.encoders import CopyRows, JsonObjects, SqlTuples
from streamer.web import samples
from streamer.web.dashboard import DEFAULT_LISTEN
from tests.databases import free_port
from tests.runners.daemon.driving import append
from tests.running import wait_for
from tests.web.serving import dashboard


@contextmanager
def client(*args):
    with dashboard("ui", *args) as printed:
        url = httpx.URL(printed)
        with httpx.Client(base_url=url.copy_with(query=None), params=url.params) as session:
            yield session


def finished(session):
    return wait_for(lambda: (run := session.get("/api/runs").json()[-1])["state"] != "running" and run)


def test_loopback_token_host_and_origin():
    assert DEFAULT_LISTEN.startswith("127.0.0.1:")
    with client() as session:
        assert session.base_url.host == "127.0.0.1"
        assert "default-src 'none'" in session.get("/").headers["content-security-policy"]
        for path in ("/", "/api/runs", "/api/logs", "/api/choices", "/api/runs/1/rejects.jsonl", "/nothing"):
            for query in ({}, {"token": "wrong"}, {"token": "é"}):
                assert httpx.get(session.base_url.join(path), params=query).status_code == 401
        assert httpx.post(session.base_url.join("/api/runs"), json={}).status_code == 401
        assert [httpx.get(session.base_url.join(path)).status_code for path in ("/healthz", "/metrics")] == [
            200,
            200,
        ]
        for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}):
            assert session.get("/api/runs", headers=headers).status_code == 403


def test_paths_stay_under_the_root():
    append("secret.csv", "a\n1\n")
    append("secret.json", '{"fields": [{"name": "a"}]}')
    append("root/t.csv", "a\n1\n")
    append("root/package.json", json.dumps({"resources": [{"name": "t", "schema": "../secret.json"}]}))
    for folder in ("root/linked", "root/out"):
        os.mkdir(folder)
    links = {
        "link.csv": "../secret.csv",
        "up": "..",
        "linked/x.csv": "../../secret.csv",
        "out/t.jsonl": "../../new",
    }
    for link, target in (links | {"trap.jsonl.rejects.jsonl": "../new"}).items():
        os.symlink(target, f"root/{link}")
    with client("--root", "root") as session:
        assert sorted(session.get("/api/choices").json()["files"]) == ["package.json", "t.csv"]
        for change in (
            *(
                {"input": path}
                for path in (
                    "../secret.csv",
                    os.path.abspath("secret.csv"),
                    "link.csv",
                    "linked",
                    "l*.csv",
                    "u*/s*.csv",
                )
            ),
            *({"output": path} for path in ("../new", "up/new", "out/", "trap.jsonl")),
            *({"schema": path} for path in ("../secret.json", "package.json")),
        ):
            answer = session.post(
                "/api/runs", json={"input": "t.csv", "output": "o.jsonl", "confirmed": True} | change
            )
            assert "outside" in answer.json()["error"], change
        assert (
            "only paths" in session.post("/api/runs", json={"input": "t.csv", "output": "mysql://h/d"}).text
        )
    assert sorted(os.listdir()) == ["root", "secret.csv", "secret.json"]


def test_an_existing_file_needs_a_confirmation():
    append("t.csv", "a\n1\n")
    append("out.jsonl", "{}\n")
    append("s.toml", '[jobs.a]\ninput = "t.csv"\noutput = "new.jsonl"\nrejects = "out.jsonl"')
    with client("s.toml") as session:
        assert session.post("/api/runs", json={"job": "a"}).json() == {"confirm": "out.jsonl"}
        form = {"input": "t.csv", "output": "out.jsonl"}
        assert session.post("/api/runs", json=form).status_code == 409
        assert session.get("/api/runs").json() == []
        session.post("/api/runs", json=form | {"confirmed": True})
        finished(session)
    assert Path("out.jsonl").read_text() == '{"a":"1"}\n'


def test_passwords_never_reach_the_page():
    place = f"me:hunter2@127.0.0.1:{free_port()}"
    Path("s.toml").write_text(
        f'[jobs.a]\ninput = "http://{place}/a.log?key=hunter2"\noutput = "mysql://{place}/db"\nheader = "X-Key: hunter2"'
    )
    with client("s.toml") as session:
        seen = (
            session.post("/api/command", json={"job": "a"}).text
            + session.post("/api/runs", json={"job": "a"}).text
        )
        assert finished(session)["state"] == "failed"
        seen += "".join(
            session.get(path).text for path in ("/", "/api/runs", "/api/logs", "/api/choices", "/healthz")
        )
    assert "mysql://127.0.0.1" in seen
    assert "hunter2" not in seen


@pytest.mark.parametrize("keeps_latest", [False, True])
def test_what_is_kept_is_bounded(keeps_latest):
    kept, encoding = samples.Samples(keeps_latest), JsonObjects(("n",), (False,))
    tree = '{"id":"t%d","root":{"start":"2026-01-01T00:00:00Z","end":"2026-01-01T00:00:00.%06dZ","service":"w","calls":[]}}\n'
    for first in range(0, 9000, 3000):
        numbers = range(first, first + 3000)
        kept.saw_rows("t", ["n"], encoding, encoding.render([list(map(str, numbers))]))
        kept.saw_rejects([Reject(n, "invalid", "", "x" * 9000) for n in numbers], lambda place: ("f", place))
        kept.saw_trees("".join(tree % (n, 9000 - n) for n in numbers).encode())
    page = kept.rows_page("t", 0, 1)
    assert (page["kept"], page["rows"]) == (samples.MAX_ROWS, [["7000" if keeps_latest else "0"]])
    assert len(kept.tables["t"].lines) <= samples.MAX_ROWS + 1
    assert [len(reject.text) for reject in kept.rejects["invalid"]] == [1000] * samples.MAX_REJECTS
    assert (len(kept.recent), kept.recent[-1].id) == (samples.MAX_RECENT, "t8999")
    assert {tree.id for tree in kept.slowest} == {f"t{n}" for n in range(samples.MAX_SLOWEST)}


@pytest.mark.parametrize("kind", [SqlTuples, CopyRows])
def test_rows_for_a_server_are_shown_as_they_were(kind):
    values, encoding = ["1.50", "", "it's \\n\n'', (x),", "NULL"], kind((True, False, False, False))
    assert encoding.decode(encoding.render([[value] for value in values]).rstrip()) == [
        v or None for v in values
    ]


def test_a_browser_that_stops_reading_holds_up_nothing():
    append("bad.csv", "a\n" + "1\n" * 300, ("x" * 1000 + ",1\n") * 20_000)
    with client() as session:
        session.post("/api/runs", json={"input": "bad.csv", "output": "1.jsonl"})
        finished(session)
        with socket.create_connection(("127.0.0.1", session.base_url.port)) as stalled:
            stalled.sendall(
                f"GET /api/runs/1/rejects.jsonl?{session.params} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            assert b"200 OK" in stalled.recv(100)
            session.post("/api/runs", json={"input": "bad.csv", "output": "2.jsonl"})
            assert finished(session)["rejected"] == {"malformed": 20_000}
