import pytest


@pytest.fixture(autouse=True)
def _survey_in_every_round(monkeypatch, tmp_path):
    monkeypatch.setattr("streamer.sources.tail.tailer.SURVEY_SHARE", 1e9)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
