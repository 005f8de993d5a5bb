"""States that earlier releases saved carry on as they did there. See the READMEs in fixtures/state-*."""

import json
import os

import pytest

from streamer.errors import StreamerError
from tests.databases import Sqlite
from tests.runners.daemon import saved_states
from tests.running import FIXTURES
from tests.webserver import Server


@pytest.mark.anyio
@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("state-*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
async def test_a_state_of_an_earlier_format_carries_on(path, request):
    saved = json.loads(path.read_text())
    output, database = saved["options"]["output"], None
    places = {saved_states.HOME: os.getcwd()}
    with Server(b"", lambda post: post.reply(200)) as server:
        if output.startswith("mysql:"):
            database = request.getfixturevalue("mysql")
            places[output] = "mysql://" + database.url.rpartition("@")[2]
            output = database.url
            if "MariaDB" not in database.sql("SELECT VERSION()")[0][0]:
                saved = json.loads(path.read_text().replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin"))
        elif output.startswith("http:"):
            places[output] = output = f"{server.url}/v1/traces"
        elif output == Sqlite.url:
            database = Sqlite()
        saved_states.restore(saved, database, places)
        for _ in range(2):  # A second start, on the state as it is saved today, adds nothing.
            await saved_states.carry_on(saved, output)
            saved["later"] = {}
            assert (
                saved_states.written(database, [post.body for post in server.requests]) == saved["expected"]
            )


@pytest.mark.anyio
async def test_open_traces_of_format_1_are_never_read_with_other_options():
    saved = json.loads((FIXTURES / "state-1" / "open-json-traces.json").read_text())
    saved_states.restore(saved, None, {saved_states.HOME: os.getcwd()})
    with pytest.raises(StreamerError, match="start once with the earlier options"):
        await saved_states.carry_on(saved | {"options": {"format": "jsonl"}, "later": {}}, "out.jsonl.gz")
    await saved_states.carry_on(saved, "out.jsonl.gz")
    assert saved_states.written(None) == saved["expected"]
