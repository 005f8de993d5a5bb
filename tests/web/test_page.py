"""The page, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.databases import Sqlite
from tests.model import span_line
from tests.runners.daemon.driving import append, line
from tests.running import FIXTURES, public_data, read_jsonl
from tests.web.serving import chromium, dashboard, start

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    with chromium() as browser:
        # Without the page's own policy, a test fails if data is ever put in as markup.
        page, errors = browser.new_page(bypass_csp=True), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def show(page, view):
    page.get_by_role("tab", name=view).click()
    return page.locator(f"#{view.lower()} tbody tr")


def test_the_public_employee_file(page):
    shutil.copytree(public_data("employees"), "data", copy_function=shutil.copyfile)
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="data/EmployeeRecords.csv", schema="data/schema.json", output="out.db")
        expect(page.locator("#state")).to_have_text("done")
        expect(page.locator("#written")).to_have_text("9,943")
        page.get_by_role("button", name="57 conflict").click()
        expect(page.locator("#rejects tbody tr").first).to_contain_text("another row has this emp_id")
        expect(show(page, "Records").first).to_contain_text("Serafina")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#records .pager")).to_contain_text("51–100 of 2,000 kept here, out of 9,943")
    assert Sqlite().sql("SELECT COUNT(*) FROM EmployeeRecords") == [(9943,)]


def test_a_migration_its_rejects_and_its_logs(page):
    shutil.copytree(FIXTURES, "in")
    with dashboard("ui") as url:
        page.goto(url)
        expect(page.locator("#no-run")).to_be_visible()
        start(page, input="in/people.csv", schema="in/people.schema.json", output="out.db")
        expect(page.locator("#command")).to_contain_text("streamer csv --input in/people.csv --output out.db")
        expect(page.locator("#state")).to_have_text("done")
        expect(page.locator(".figures dd")).to_contain_text(["6", "3", "3"])

        rejects = show(page, "Rejects")
        expect(rejects).to_have_count(3)
        page.select_option("#reason", "conflict")
        expect(rejects).to_have_count(1)
        expect(rejects.locator("td")).to_contain_text(
            ["in/people.csv", "6", "id", "conflict", "people.csv:3", "Eve"]
        )
        with page.expect_download() as download:
            page.click("#download")
        assert [reject["line"] for reject in read_jsonl(download.value.path())] == [6]

        start(page)
        expect(page.locator("#run-message")).to_contain_text("already has rows")
        page.get_by_role("tab", name="Run").press("End")
        levels = page.locator("#logs tbody td:nth-child(2)")
        expect(levels).to_have_text(["error", "info", "warning", "info", "info"])
        page.get_by_role("button", name="Severity").click()
        expect(levels).to_have_text(["error", "warning", "info", "info", "info"])
        page.get_by_role("button", name="Severity").press("Enter")
        expect(levels).to_have_text(["info", "info", "info", "warning", "error"])
        page.select_option("#severity", "3")
        expect(levels).to_have_text(["error"])
        page.get_by_role("tab", name="Run").click()
        page.select_option("[name=if_exists]", "replace")
        start(page)
        page.get_by_role("button", name="Write to it").click()
        expect(page.locator("#state")).to_have_text("done")
    expect(page.locator("#offline")).to_contain_text("does not answer")


def test_cancelling_a_long_run(page):
    os.mkfifo("slow.log")
    with dashboard("ui") as url:
        page.goto(url)
        start(page, "traces", input="slow.log", output="out.jsonl")
        with open("slow.log", "w") as pipe:
            pipe.writelines(span_line(f"t{n}") for n in range(350_000))
            pipe.flush()
            expect(page.locator("#read")).not_to_have_text("0")
            page.get_by_role("button", name="Cancel").click()
            expect(page.locator("#state")).to_have_text("cancelled")
            expect(page.locator("#written")).to_have_text("0")
    assert not list(Path().glob("*out.jsonl*"))


def test_a_trace_appears_from_a_followed_folder(page):
    Path("streamer.toml").write_text(
        '[jobs.shop]\ninput = "logs"\noutput = "out/"\nstate = "s"\nfollow = true\nwait = "100ms"'
    )
    with dashboard("run", "--ui") as url:
        page.goto(url)
        traces = show(page, "Traces")
        expect(page.locator("#traces .grid")).to_contain_text("No traces")
        append("logs/a.log", (FIXTURES / "shop.log").read_text())
        expect(traces).to_have_count(3)
        page.select_option("#order", "slowest")
        expect(traces.locator("button")).to_have_text(["checkout-1", "search-1", "health-1"])
        page.fill("#search", "BANK")
        expect(traces).to_have_count(1)
        traces.get_by_role("button").click()
        expect(page.locator(".call")).to_contain_text(
            ["web", "stock", "postgres", "payments", "bank", "mail"]
        )


def test_data_is_shown_and_never_run(page):
    markup = "<img/src=x/onerror=window.ran=1><script>window.ran=1"
    append(f"{markup.replace('/', ' ')}.csv", f"{markup},b\n{markup},1\n{markup},2,3\n")
    append("a.log", span_line(markup, span=markup, service=markup), line("t"))
    with dashboard("ui") as url:
        page.goto(url)
        start(page, input="*.csv", output="rows.jsonl")
        expect(page.locator("#state")).to_have_text("done")
        expect(show(page, "Records")).to_contain_text(markup)
        expect(show(page, "Rejects")).to_contain_text(markup)
        start(page, input=f"{markup.replace('/', ' ')}.csv", output="again.jsonl")
        expect(show(page, "Logs").first).to_contain_text("<script>")
        start(page, "traces", input="a.log", output="trees.jsonl")
        show(page, "Traces").get_by_role("button", name=markup).click()
        expect(page.locator(".call")).to_contain_text(markup)
        assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]
