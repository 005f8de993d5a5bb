import json
import os
import socket
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import streamer
from streamer.web.dashboard import DEFAULT_LISTEN
from streamer.web.reading import QUESTIONS
from streamer.web.root import Root
from streamer.web.uploads import MAX_UPLOAD_BYTES
from tests.databases import Sqlite, free_port
from tests.runners.daemon.driving import append
from tests.running import files_here, wait_for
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
        readers = [
            f"/api/runs/1/{name}"
            for name in ("rejects.jsonl", *(function.__name__ for function in QUESTIONS))
        ]
        for path in ("/", "/api/runs", "/api/logs", "/api/choices", "/nothing", *readers):
            for query in ({}, {"token": "wrong"}, {"token": "é"}):
                assert httpx.get(session.base_url.join(path), params=query).status_code == 401
        for path in (
            "/api/runs",
            "/api/preview",
            "/api/outputs",
            "/api/command",
            "/api/uploads",
            "/api/folder",
        ):
            assert httpx.post(session.base_url.join(path), json={}).status_code == 401
        assert [httpx.get(session.base_url.join(path)).status_code for path in ("/healthz", "/metrics")] == [
            200,
            200,
        ]
        for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}):
            assert session.get("/api/runs", headers=headers).status_code == 403


def test_the_reading_token_changes_nothing():
    append("t.csv", "a\n1\n")
    with client() as session:
        session.post("/api/runs", json={"input": "t.csv", "output": "o.jsonl"})
        finished(session)
        writing_token = session.params["token"]
        session.params = {"token": session.get("/api/choices").json()["reading_token"]}
        before = files_here()
        assert session.get("/api/runs/1/rows").json()["rows"] == [["1"]]
        for name in ("runs", "runs/1/cancel", "preview", "command", "outputs", "uploads", "folder", "stamp"):
            assert (
                session.post(f"/api/{name}", json={"input": "t.csv", "output": "p.jsonl"}).status_code == 403
            )
        assert session.get("/api/choices").json()["files"] == []
        assert writing_token not in "".join(
            session.get(path).text for path in ("/", "/api/choices", "/api/logs")
        )
        assert files_here() == before


def test_an_upload_overwrites_nothing_and_stays_under_the_root():
    os.mkdir("root")
    os.mkdir("elsewhere")
    with client("--root", "root") as session:

        def upload(name, content=b"a\n"):
            return session.post("/api/uploads", params={"name": name}, content=content).json()

        assert [upload("t.csv", text)["path"] for text in (b"1", b"2")] == [
            "uploads/t.csv",
            "uploads/2/t.csv",
        ]
        assert [Path(f"root/uploads/{name}").read_text() for name in ("t.csv", "2/t.csv")] == ["1", "2"]
        for name in ("", "..", "../t.csv", "/t.csv", ".hidden", "a\nb", "a\0"):
            assert "no name for an upload" in upload(name)["error"]
        os.symlink("../../elsewhere", "root/uploads/3")
        assert "outside" in upload("t.csv")["error"]
        assert "outside" in session.post("/api/folder", json={"path": "uploads/3"}).json()["error"]
        assert session.post("/api/folder", json={"path": "uploads"}).json()["entries"] == [
            ["2", None],
            ["t.csv", 1],
        ]
        for size, answer in ((MAX_UPLOAD_BYTES + 1, b"400 Bad Request"), (100, None)):
            with socket.create_connection(("127.0.0.1", session.base_url.port)) as connection:
                request = f"POST /api/uploads?{session.params}&name=cut.csv HTTP/1.1\r\nHost: localhost\r\n"
                connection.sendall(f"{request}Content-Length: {size}\r\n\r\na,b".encode())
                if answer:
                    assert answer in connection.recv(100)
                else:
                    wait_for(lambda: list(Path("root/uploads").glob(".upload-*")))
        wait_for(lambda: sorted(os.listdir("root/uploads")) == ["2", "3", "t.csv"])
    assert os.listdir("elsewhere") == []


@pytest.mark.parametrize("pasted", [" my t.csv ", '"my t.csv"', "'my t.csv'\n", r"my\ t.csv", "~/my t.csv"])
def test_a_path_may_be_pasted(pasted, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    assert Root(".").resolve(pasted) == "my t.csv"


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
        assert sorted(session.get("/api/choices").json()["files"]) == [
            "linked/",
            "out/",
            "package.json",
            "t.csv",
        ]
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
            *({name: "../new"} for name in ("rejects", "stats", "state", "temp_dir")),
            {"input": "linked", "follow": True, "command": "csv"},
            {"input": ["t.csv", "link.csv"]},
        ):
            answer = session.post(
                "/api/runs", json={"input": "t.csv", "output": "o.jsonl", "confirmed": True} | change
            )
            assert "outside" in answer.json()["error"], change
            if "output" not in change:
                assert (
                    "outside"
                    in session.post("/api/preview", json={"input": "t.csv"} | change).json()["error"]
                )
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
        f'[jobs.a]\ninput = "http://{place}/a.log?key=hunter2"\noutput = "mysql://{place}/db"\nheader = ["X-Key: hunter2", "Bearer hunter2"]'
    )
    with client("s.toml") as session:
        seen = (
            session.post("/api/command", json={"job": "a"}).text
            + session.post("/api/preview", json={"job": "a"}).text
            + session.post("/api/runs", json={"job": "a"}).text
        )
        assert finished(session)["state"] == "failed"
        seen += "".join(
            session.get(path).text for path in ("/", "/api/runs", "/api/logs", "/api/choices", "/healthz")
        )
    seen += "".join(path.read_text() for path in Path("xdg").rglob("*.json"))
    assert "mysql://127.0.0.1" in seen
    assert "hunter2" not in seen


def test_readers_stay_under_the_root():
    append("secret.jsonl", '{"secret":"1"}\n')
    append("root/t.csv", "a\n1\n")
    append(
        "root/listed/manifest.json",
        '{"parts":[{"path":"../../secret.jsonl","table":"t","records":1,"bytes":1}]}',
    )
    for link in ("root/link.jsonl", "root/linked/t.jsonl", "root/deep/t/000000001.jsonl"):
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(os.path.abspath("secret.jsonl"), link)
    with client("--root", "root") as session:
        for path in (
            "../secret.jsonl",
            os.path.abspath("secret.jsonl"),
            "link.jsonl",
            "linked",
            "deep",
            "listed",
        ):
            assert "outside" in session.post("/api/outputs", json={"path": path}).json()["error"], path
        assert "only paths" in session.post("/api/outputs", json={"path": "mysql://h/d"}).text
        session.post("/api/runs", json={"input": "t.csv", "output": "o.jsonl"})
        run = finished(session)["id"]
        opened = session.post("/api/outputs", json={"path": "o.jsonl"}).json()["id"]
        os.unlink("root/o.jsonl")
        for link in ("root/o.jsonl", "root/o.jsonl.rejects.jsonl"):
            os.symlink("../secret.jsonl", link)
        for question in (*(function.__name__ for function in QUESTIONS), "rejects.jsonl"):
            assert "outside" in session.get(f"/api/runs/{opened}/{question}").json()["error"], question
        assert "outside" in session.get(f"/api/runs/{run}/rows").json()["error"]
    with client("--root", "root/linked") as session:
        assert session.get("/api/runs").json() == []


def test_a_configured_database_shows_only_the_tables_of_its_job():
    append("t.csv", "a\n1\n")
    Sqlite().sql("CREATE TABLE users (password)", "INSERT INTO users VALUES ('hunter2')")
    Path("s.toml").write_text(f'[jobs.a]\ncommand = "csv"\ninput = "t.csv"\noutput = "{Sqlite().url}"')
    os.mkdir("root")
    with client("s.toml", "--root", "root") as session:
        for change in ({"table": "users"}, {"table_prefix": "x"}, {"input": "u.csv"}, {"output": "o.db"}):
            assert "in its file" in session.post("/api/runs", json={"job": "a"} | change).text
        assert "outside" in session.post("/api/runs", json={"job": "a", "rejects": "../r.jsonl"}).text
        session.post("/api/runs", json={"job": "a"})
        assert finished(session)["state"] == "done"
        for query in ({"table": "users"}, {"search": "' OR 1 = 1 --"}, {"table": 't"; DROP TABLE users'}):
            answer = session.get("/api/runs/1/rows", params=query).json()
            assert (answer["table"], answer["total"]) == ("t", int("search" not in query))
        assert session.get("/api/runs/1/tables").json() == {"tables": [["t", 1]]}


def test_a_preview_writes_nothing_and_takes_nothing_from_a_pipe():
    append("t.csv", "a,b\n" + "1,2\n" * 20 + "3\n")
    os.mkfifo("pipe.log")
    with client() as session:
        before = files_here()
        form = {"input": "t.csv", "output": "o.db", "rejects": "r.jsonl", "stats": "s.json"}
        assert session.post("/api/preview", json=form).json()["rejected"] == {"malformed": 1}
        assert "only once" in session.post("/api/preview", json={"input": "pipe.log"}).json()["kind"]
        assert (files_here(), session.get("/api/logs").json()) == (before, [])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_array", [True, False])
def test_a_preview_does_not_blame_the_file_for_its_own_cut(indent, is_array):
    spans = [{"traceId": f"{n + 1:016x}", "id": "1", "timestamp": 10**15, "duration": 5} for n in range(5000)]
    append(
        "z.json",
        *(json.dumps(document, indent=indent) + "\n" for document in ([spans] if is_array else spans)),
    )
    with client() as session:
        found = session.post("/api/preview", json={"input": "z.json"}).json()
    assert (found["problem"], found["rejected"], len(found["traces"])) == ("", {}, 8)


def test_a_preview_names_no_file_outside_the_root():
    append("private/diary.md", "")
    append("root/in/t.csv", "a\n1\n")
    os.symlink("../../private", "root/in/link")
    with client("--root", "root") as session:
        for given in ("in", "in/*", "in/*/*", "in/**"):
            answer = session.post("/api/preview", json={"input": given, "command": "csv"}).text
            assert ("outside" in answer, "diary" in answer) == (True, False), given


def test_a_table_is_not_written_through_a_hidden_link():
    append("root/t.csv", "a\n1\n")
    for folder in ("elsewhere", "root/out"):
        os.mkdir(folder)
    os.symlink("../../elsewhere", "root/out/.t")
    with client("--root", "root") as session:
        form = {"input": "t.csv", "output": "out/", "table": ".t", "follow": True, "confirmed": True}
        assert "outside" in session.post("/api/runs", json=form).json()["error"]


def test_the_form_has_every_option_of_a_job():
    with client() as session:
        fields = session.get("/api/choices").json()["fields"]
        assert "only --cluster local" in session.post("/api/runs", json={"cluster": "tcp://127.0.0.1:1"}).text
    for command, kind in (("traces", streamer.TracesJob), ("csv", streamer.CsvJob)):
        assert {field["name"] for field in fields if command in field["commands"]} == set(
            kind.__struct_fields__
        )
    assert all(field["help"] for field in fields)


def test_a_browser_that_stops_reading_holds_up_nothing():
    append("bad.csv", "a\n" + "1\n" * 3000, ("x" * 1000 + ",1\n") * 20_000)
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
