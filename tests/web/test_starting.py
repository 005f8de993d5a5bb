"""A newcomer's way from a file on the desktop to a finished run, in a real browser."""

import os
import re
import zipfile
from pathlib import Path

from playwright.sync_api import expect

from tests.databases import Sqlite
from tests.model import span_line
from tests.runners.daemon.driving import append
from tests.running import cli, read_jsonl
from tests.web.serving import dashboard, ended, fill, show, start


def test_an_upload_is_previewed_and_stored_with_its_types(page):
    append("desktop/prices.csv", "id,price\n1,8.50\n2,123456789012345.6\n")
    os.mkdir("root")
    with dashboard("ui", "--root", "root") as url:
        page.goto(url)
        expect(page.locator("#root")).to_contain_text(os.path.realpath("root"))
        page.set_input_files("#picker", "desktop/prices.csv")
        expect(page.locator("#preview th").first).to_have_text("idinteger")
        expect(page.locator("#preview")).to_contain_text("All of uploads/prices.csv")
        expect(page.locator("[name=output]")).to_have_value("prices.db")
        expect(page.locator("#outlook")).to_contain_text("SQLite. If it has records already, the run stops")
        start(page)
        ended(page, 1)
        expect(page.locator("#facts dd").first).to_have_text("prices.db (SQLite)")
        expect(show(page, "Records").last).to_contain_text("123456789012345.6")


def test_a_stored_double_keeps_its_digits_and_is_found_as_it_was_written(page):
    Sqlite().sql("CREATE TABLE t (price REAL)", "INSERT INTO t VALUES (8.50), (18.5), (123456789012345.6)")
    with dashboard("ui", "out.db") as url:
        page.goto(url)
        rows = page.locator("#records tbody tr")
        expect(rows).to_have_text(["8.5", "18.5", "123456789012345.6"])
        page.get_by_label("Search the records").fill("8.50")
        expect(rows).to_have_text(["8.5"])


def test_a_dropped_file_and_a_browsed_one_start_with_no_options(page):
    append("in/deep/b.csv", "name\nZoë\n")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, encoding="cp1252")
        expect(page.locator("#also-set")).to_have_text("--encoding cp1252 ×")
        files = page.evaluate_handle(
            "() => { const data = new DataTransfer(); data.items.add(new File(['a\\né\\n'], 'a.csv')); return data }"
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": files})
        expect(page.locator("#preview td")).to_have_text("é")
        page.get_by_role("button", name="browse the folder").click()
        for name in ("in/", "deep/", "b.csv"):
            page.locator("#browser").get_by_role("button", name=name).click()
        expect(page.locator("#preview td")).to_have_text("Zoë")
        expect(page.locator("[name=output]")).to_have_value("b.db")


def test_an_option_does_not_carry_over_and_the_preview_follows_the_file(page):
    Path("old.csv").write_bytes("name\nZoë\n".encode("cp1252"))
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="old.csv", encoding="cp1252", output="old.jsonl")
        ended(page, 1)
        fill(page, input="new.csv")
        expect(page.locator("#preview")).to_contain_text("No such file")
        append("new.csv", "name\nRené\n")
        expect(page.locator("#preview td")).to_have_text("René")


def test_a_click_takes_one_member_and_all_takes_them_again(page):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("old/t.csv", "t.csv", "u.csv"):
            archive.writestr(name, f"place\n{name}\n")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, input="a.zip")
        chosen = page.locator("#preview .names .running")
        page.get_by_role("button", name="t.csv", exact=True).click()
        expect(chosen).to_have_text(["t.csv"])
        page.get_by_role("button", name="All", exact=True).click()
        expect(chosen).to_have_count(3)


def test_the_preview_offers_another_kind_and_fills_in_an_answer(page):
    append("spans.csv", "TraceID,SpanID,time,message\nabc1,d1,2026-03-14T09:00:00Z,hello\n")
    append("ragged.csv", "id,name\n1,x\n2\n3,y\n4,z\n5,k,l\n")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, input="ragged.csv")
        page.get_by_role("button", name="--skip-lines 0").click()
        expect(page.locator("#preview th").first).to_have_text("idinteger")
        page.get_by_role("button", name="Clear", exact=True).click()
        fill(page, input="spans.csv")
        page.get_by_role("button", name="Read it as a log").click()
        expect(page.locator("#preview .traces")).to_contain_text("abc1")
        expect(page.locator("[name=output]")).to_have_value("spans.traces.jsonl")


def test_enter_twice_starts_one_run(page):
    append("t.csv", "a\n1\n")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, input="t.csv", if_exists="append", output="out.db")
        # No time passes between the two presses, however slow the machine is.
        page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', { get: () => 5 })")
        page.keyboard.press("Enter")
        ended(page, 1)
        page.keyboard.press("Enter")
        expect(show(page, "Records")).to_have_count(1)
        expect(page.locator("#shown-run option")).to_have_count(1)


def test_a_job_goes_to_postgresql(page, postgres):
    append("t.csv", "id,day\n1,2026-03-14\n")
    append("s.toml", f'[jobs.load]\ncommand = "csv"\ninput = "t.csv"\noutput = "{postgres.url}"')
    with dashboard("ui", "s.toml") as url:
        page.goto(url)
        start(page, job="load", infer=True)
        ended(page, 1)
        expect(show(page, "Records")).to_have_text(["12026-03-14"])
    assert postgres.sql("SELECT id + 1 FROM t") == [(2,)]


def test_rejects_to_mend_are_downloaded_as_they_are_and_an_empty_file_is_logged(page):
    append("t.csv", "a,b\n", "1,2\n" * 20, "3\n")
    append("empty.log", "")
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="t.csv", output="out.jsonl", rejects="fix.csv")
        ended(page, 1)
        show(page, "Rejects")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download all").click()
        assert download.value.suggested_filename == "rejects.csv"
        assert download.value.path().read_bytes() == Path("fix.csv").read_bytes()
        start(page, input="empty.log", output="trees.jsonl")
        ended(page, 2)
        expect(show(page, "Logs").first).to_contain_text("empty.log has no records")


def test_an_earlier_runs_rejects_are_marked(page):
    append("t.csv", "a,b\n", "1,2\n" * 20, "3\n")
    cli("csv", "t.csv", "-o", "out.db", check=False)
    [rejects] = Path().glob("*.rejects.jsonl")
    with dashboard("ui", "out.db") as url:
        page.goto(f"{url}#view=rejects")
        expect(page.locator("#rejects tbody tr")).to_have_count(1)
        expect(page.locator("#earlier")).to_be_hidden()
        os.utime(rejects, (0, 0))
        page.reload()
        expect(page.locator("#earlier")).to_be_visible()


def test_a_followed_folder_offers_more_only_when_a_segment_has_come(page):
    runs, counted_segment = re.compile(r"/api/runs(\?|$)"), '"segments":1'

    def lag_behind(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace(counted_segment, '"segments":0'))

    append("logs/a.log", span_line("first"))
    with dashboard("ui") as url:
        page.goto(url)
        page.route(runs, lag_behind)  # The list may show a segment before the run's counts do.
        start(page, input="logs", output="out/", follow=True, wait="100ms", segment_age="2s")
        traces = show(page, "Traces")
        expect(traces).to_have_count(1)
        page.unroute_all(behavior="wait")
        for _ in range(3):
            page.wait_for_event(
                "response", lambda reply: runs.search(reply.url) and counted_segment in reply.text()
            )
        assert page.get_by_role("button", name="There is more").count() == 0
        append("logs/a.log", span_line("second"))
        page.get_by_role("button", name="There is more").click()
        expect(traces).to_have_count(2)


def test_a_followed_run_keeps_its_counts_and_goes_on_after_a_crash(page):
    append("logs/a.log", span_line("first"))
    with dashboard("ui", crashes=True) as url:
        page.goto(url)
        start(page, input="logs", output="out.jsonl", follow=True, wait="100ms")
        expect(page.locator("#trace-count")).to_have_text("1")
        os.rename("logs", "gone")
        expect(show(page, "Logs").filter(has_text="there is no logs")).to_have_count(1)
        os.rename("gone", "logs")
    append("logs/a.log", span_line("second"))
    with dashboard("ui") as url:
        page.goto(url)
        expect(page.locator("#read")).to_have_text("1")
        expect(page.locator("#state")).to_have_text("failed")
        page.get_by_role("button", name="Go on").click()
        ended(page, 2, "following")
        expect(page.locator("#trace-count")).not_to_have_text("0")
    assert [trace["id"] for trace in read_jsonl("out.jsonl")] == ["first", "second"]
