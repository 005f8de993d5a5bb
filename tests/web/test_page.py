"""Starting jobs and reading their rows, in a real browser."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import expect

from tests.databases import Sqlite, free_port
from tests.model import span_line
from tests.runners.daemon.driving import append, line
from tests.running import FIXTURES, cli, public_data, read_jsonl
from tests.web.serving import dashboard, ended, fill, show, start
from tests.webserver import Server


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return [reject["line"] for reject in read_jsonl(download.value.path())]


def test_the_public_employee_file(page):
    shutil.copytree(public_data("employees"), "data", copy_function=shutil.copyfile)
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="data/EmployeeRecords.csv", schema="data/schema.json", output="out.db")
        ended(page, 1)
        expect(page.locator("#written")).to_have_text("9,943")
        page.get_by_role("button", name="57 conflict").click()
        expect(page.locator("#rejects tbody tr").first).to_contain_text("another row has this emp_id")
        rows = show(page, "Records")
        expect(page.locator("#records .pager")).to_contain_text("1–50 of 9,943")
        page.get_by_label("Search the records").fill("serafina")
        expect(rows.first).to_contain_text("Serafina")
    assert Sqlite().sql("SELECT COUNT(*) FROM EmployeeRecords") == [(9943,)]


def test_a_migration_its_rejects_and_its_logs(page):
    shutil.copytree(FIXTURES, "in")
    with dashboard("ui") as url:
        page.goto(url)
        expect(page.locator("#no-run")).to_be_visible()
        start(
            page, input="in/people.csv", schema="in/people.schema.json", output="out.db", if_exists="replace"
        )
        expect(page.locator("#command")).to_contain_text("streamer csv --input in/people.csv --output out.db")
        ended(page, 1)  # with nothing to confirm
        expect(page.locator(".figures dd")).to_contain_text(["6", "3", "3"])
        expect(page.locator("#facts dd")).to_contain_text(["out.db (SQLite)", "people", "Z.rejects.jsonl"])

        rejects = show(page, "Rejects")
        expect(rejects).to_have_count(3)
        page.select_option("#reason", "conflict")
        expect(rejects).to_have_count(1)
        expect(rejects.locator("td")).to_contain_text(
            ["in/people.csv", "6", "id", "conflict", "people.csv:3", "Eve"]
        )
        assert (downloaded(page, "Download these 1"), downloaded(page, "Download all 3")) == ([6], [4, 5, 6])

        start(page, if_exists="")
        ended(page, 2, "failed")
        expect(page.locator("#run-message")).to_contain_text("already has rows")
        expect(page.locator("#share")).to_be_hidden()
        show(page, "Records")
        expect(page.locator("#records .grid")).to_contain_text("it stored nothing")
        start(page, input="in/none.csv")
        expect(page.locator("#form-error")).to_contain_text("cannot read in/none.csv")

        page.get_by_role("tab", name="Run").press("End")
        levels = page.locator("#logs tbody td:nth-child(2)")
        expect(levels).to_have_text(["error", "error", "info", "warning", "info", "info"])
        expect(page.locator("#source option")).to_have_text(["All", "in/none.csv", "in/people.csv"])
        page.select_option("#source", "in/people.csv")
        page.get_by_role("button", name="Severity").click()
        expect(levels).to_have_text(["error", "warning", "info", "info", "info"])
        page.get_by_role("button", name="Severity").press("Enter")
        expect(levels).to_have_text(["info", "info", "info", "warning", "error"])
        page.select_option("#severity", "3")
        expect(levels).to_have_text(["error"])

        start(page, input="in/people.csv", if_exists="replace")
        expect(page.locator("#confirm li")).to_have_text(['table "people" of out.db, with 3 rows'])
        page.get_by_role("button", name="Write to it").click()
        ended(page, 3)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    show(page, "Records")
    expect(page.locator("#records .grid")).to_contain_text("does not answer")


def test_a_url_goes_to_mysql_and_is_there_after_a_restart(page, mysql):
    mysql.sql("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, CHECK (id != 7))", "CREATE TABLE other (a INT)")
    data = ("Export\n\nid;name\n" + "".join(f"{n};Größe {n}\n" for n in range(1, 131))).encode("cp1252")
    port = free_port()
    with Server(data) as server:
        Path("s.toml").write_text(
            f'[jobs.load]\ncommand = "csv"\ninput = "{server.url}/t.csv"\noutput = "{mysql.url}"'
        )
        with dashboard("ui", "s.toml", port=port) as url:
            page.goto(url)
            start(page, job="load")
            ended(page, 1, "failed")
            page.locator("#run-message").get_by_role("button", name="--encoding").click()
            page.keyboard.type("cp1252")
            expect(page.locator("#preview tbody td").nth(1)).to_have_text("Größe 1")
            start(page)
            ended(page, 2)
            expect(page.locator("#facts")).to_contain_text("(MySQL)")
            expect(page.locator("#facts")).to_contain_text("skipped 1 title line")
    with dashboard("ui", "s.toml", port=port) as url:
        page.goto(url)
        rows = show(page, "Records")
        expect(page.locator("#table option")).to_have_text(["t (129)"])
        expect(rows.nth(6)).to_have_text("8Größe 8")
        page.locator("#records .grid").evaluate("grid => grid.scrollTop = 500")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#records .pager")).to_contain_text("51–100 of 129")
        expect(page.get_by_role("button", name="Next")).to_be_focused()
        assert page.locator("#records .grid").evaluate("grid => grid.scrollTop") == 0
        page.reload()
        expect(rows.first).to_have_text("52Größe 52")
        page.get_by_label("Search the records").fill("GRÖßE 13")
        expect(rows).to_have_count(2)
        expect(show(page, "Rejects")).to_contain_text(["refused"])
        page.get_by_role("tab", name="Run").click()
        expect(page.locator("[name=encoding]")).to_have_value("cp1252")


def test_an_output_that_exists_is_opened(page):
    cli("csv", FIXTURES / "feed.zip", "-o", "out.db")
    cli("csv", FIXTURES / "people.csv", "-o", "out.parquet")
    with dashboard("ui", "out.db") as url:
        page.goto(url)
        expect(page.locator("#table option")).to_have_text(
            ["calendar_dates (0)", "stop_times (4)", "stops (2)"]
        )
        page.select_option("#table", "stops")
        expect(page.locator("#records tbody tr")).to_contain_text(["Harbour", "Hill"])
        page.get_by_role("tab", name="Run").click()
        page.fill("[name=path]", "out.parquet")
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#records .pager")).to_contain_text("1–6 of 6")


def test_the_preview_and_the_kind(page):
    shutil.copytree(FIXTURES, "in")
    shutil.copy(FIXTURES / "shop.log", "unnamed")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, input="in/feed.zip")
        expect(page.locator("#preview .names button")).to_have_text(
            ["stops.txt", "stop_times.txt", "calendar_dates.txt"]
        )
        page.locator("#preview").get_by_role("button", name="stop_times.txt").click()
        expect(page.locator("#preview th").last).to_have_text("stop_sequenceinteger")
        start(page, output="out/")
        ended(page, 1)
        assert read_jsonl("out/stop_times.jsonl")[0]["stop_sequence"] == 1

        page.get_by_role("button", name="Clear").click()
        start(page, input="unnamed", output="out/")
        ended(page, 2)
        expect(page.locator("#trace-count")).to_have_text("3")
        expect(page.locator("#preview tbody tr")).to_have_count(3)
        expect(page.locator("#field-schema")).to_be_hidden()


def test_a_double_click_starts_one_run(page):
    append("t.csv", "a\n1\n")
    with dashboard("ui") as url:
        page.goto(url)
        fill(page, input="t.csv", output="out.db", if_exists="append")
        page.get_by_role("button", name="Start").click()
        ended(page, 1)
        page.mouse.down(click_count=2)  # Its second half comes after the run is over.
        page.mouse.up(click_count=2)
        page.get_by_role("button", name="Start").dblclick()
        ended(page, 2)
        expect(show(page, "Records")).to_have_count(2)
        expect(page.locator("#shown-run option")).to_have_count(2)


def test_each_run_keeps_its_own_rejects(page):
    for name, gap in (("a.csv", 20), ("b.csv", 30)):
        append(name, "a,b\n", "1,2\n" * gap, "3\n")
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="a.csv", output="out.jsonl")
        ended(page, 1)
        start(page, input="b.csv")
        expect(page.locator("#confirm li")).to_have_text(["out.jsonl, with 20 rows"])
        page.get_by_role("button", name="Write to it").click()
        ended(page, 2)
        page.select_option("#shown-run", "1")
        show(page, "Rejects")
        assert downloaded(page, "Download all") == [22]
        show(page, "Records")
        expect(page.locator("#superseded")).to_be_visible()
    with dashboard("ui") as url:
        page.goto(f"{url}#view=rejects&run=1")
        expect(page.locator("#rejects .grid")).to_contain_text("has been replaced since this run")


def test_cancelling_a_long_run(page):
    os.mkfifo("slow.log")
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="slow.log", output="out.jsonl")
        with open("slow.log", "w") as pipe:
            pipe.writelines(span_line(f"t{n}") for n in range(350_000))
            pipe.flush()
            expect(page.locator("#read")).not_to_have_text("0")
            page.get_by_role("button", name="Cancel").click()
            ended(page, 1, "cancelled")
            expect(page.locator("#trace-count")).to_have_text("0")
        show(page, "Traces")
        expect(page.locator("#traces .grid")).to_contain_text("it stored nothing")
    assert not list(Path().glob("*out.jsonl*"))


def test_a_followed_job_says_what_it_waits_for(page):
    os.mkdir("logs")
    with Server(behave=lambda request: request.reply(401)) as server:
        jobs = {"typo": ("lgos", "out/"), "denied": ("logs", f"{server.url}/v1/traces")}
        tables = (
            f'[jobs.{name}]\ninput = "{a}"\noutput = "{b}"\nfollow = true\n' for name, (a, b) in jobs.items()
        )
        Path("streamer.toml").write_text("".join(tables))
        with dashboard("run", "--ui") as url:
            page.goto(url)
            ended(page, 2, "waiting")
            expect(page.locator("#run-message")).to_contain_text("401", timeout=10_000)
            page.select_option("#shown-run", "1")
            expect(page.locator("#run-message")).to_contain_text("There is no lgos")
            os.mkdir("lgos")
            ended(page, 1, "following")
            show(page, "Logs")
            expect(page.locator("#source option")).to_have_text(["All", "denied", "typo"])


def test_data_is_shown_and_never_run(page):
    markup = "<img/src=x/onerror=window.ran=1><script>window.ran=1"
    append(f"{markup.replace('/', ' ')}.csv", f"{markup},b\n{markup},1\n{markup},2,3\n")
    append("a.log", span_line(markup, span=markup, service=markup), span_line(markup, markup), line("t"))
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="*.csv", output="rows.jsonl")
        ended(page, 1)
        expect(page.locator("#preview td").first).to_have_text(markup)
        expect(show(page, "Records")).to_contain_text(markup)
        expect(show(page, "Rejects")).to_contain_text(markup)
        start(page, input=f"{markup.replace('/', ' ')}.csv", output="again.jsonl")
        ended(page, 2)
        expect(show(page, "Logs").first).to_contain_text("<script>")
        start(page, input="a.log", output="trees.jsonl")
        ended(page, 3)
        show(page, "Traces").get_by_role("button", name=markup).click()
        expect(page.locator(".call").first).to_contain_text(markup)
        show(page, "Services")
        expect(page.locator("#map")).to_contain_text(markup)
        assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]
