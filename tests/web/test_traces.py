"""The Traces and Services views, in a real browser."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.logs.writing import event, span
from tests.model import span_line
from tests.runners.daemon.driving import append
from tests.running import FIXTURES, cli
from tests.web.serving import dashboard, show


def shop(output):
    """Trace n starts at second n / 10, lasts n ms, and calls db if n is even. Every tenth fails."""
    lines = []
    for n in range(1, 121):
        trace, start = "a" * 29 + f"{n:03d}", n / 10
        lines.append(span("a", start, start + n / 1000, trace=trace, name="GET /", user=f"u{n}"))
        if n % 2 == 0:
            lines.append(span("b", start, start, "a", "db", trace))
            lines.append(span("c", start, start, "gone", "mail", trace))
        if n % 10 == 0:
            lines.append(event(start, "deadlock", "b", "db", trace, level="error"))
    lines.append(span("a", "2026-03-14T06:00:00Z", "2026-03-14T08:00:00Z", trace="long"))
    append("a.log", *(f"{line}\n" for line in lines))
    cli("a.log", "-o", output, "--keep", "user")


@pytest.mark.parametrize("output", ["out.jsonl", "out.db"])
def test_filters_pages_and_links(page, output):
    shop(output)
    with dashboard("ui", output) as url:
        page.goto(url)
        pager, traces = page.locator("#traces .pager"), page.locator("#traces tbody tr")
        for shown in ("1–50", "51–100", "101–121"):
            expect(pager).to_contain_text(f"{shown} of 121")
            page.get_by_role("button", name="Next").dispatch_event("click")
        expect(traces.last).to_contain_text("2 h")
        page.get_by_role("button", name="Previous").click()
        expect(pager).to_contain_text("51–100 of 121")
        duration, card = (
            traces.first.locator("td").last.bounding_box(),
            page.locator("#trace-list").bounding_box(),
        )
        assert duration["x"] + duration["width"] < card["x"] + card["width"]

        for control, value, total in (("#service", "db", 60), ("#slower", "100ms", 10)):
            page.fill(control, value)
            expect(pager).to_contain_text(f"of {total}")
        page.check("#errors")
        expect(traces).to_contain_text(["db: deadlock"] * 2)
        traces.first.get_by_role("button").click()
        steps = ["web GET /.*user=u120", "db.*error", "error deadlock", "missing call gone", "mail.*detached"]
        expect(page.locator(".step")).to_have_text(list(map(re.compile, steps)))
        page.reload()
        expect(page.locator(".step")).to_have_count(5)
        expect(page.locator("#errors")).to_be_checked()
        expect(page.locator("tr[aria-current=true]")).to_have_count(1)

        show(page, "Services")
        expect(page.locator("#totals")).to_have_text("2 traces, 2 failed, 6 calls")
        page.go_back()
        expect(page.locator(".step")).to_have_count(5)
        link = page.url.partition("#")[2]
        page.go_forward()
        page.get_by_role("button", name="Clear the filters").click()
        expect(page.locator("#totals")).to_have_text("121 traces, 12 failed, 241 calls")
        expect(page.locator("#map .edge:not(.by-time)")).to_have_text(["web → db: 60 calls, 12 errors"])
        page.locator("#map .node", has_text="mail").click()
        show(page, "Traces")
        expect(pager).to_contain_text("of 60")
        page.fill("#search", " " + "a" * 29 + "078 ")
        expect(traces).to_have_count(1)
    with dashboard("ui", output) as url:
        page.goto(f"{url}#{link}")
        expect(page.locator(".step")).to_have_count(5)


def test_a_slow_reply_is_dropped_and_a_narrow_window_shows_the_waterfall(page):
    cli(FIXTURES / "shop.log", "-o", "out.jsonl")
    held = []
    with dashboard("ui", "out.jsonl") as url:
        page.goto(url)
        page.route(re.compile(r"/trace\?id=checkout-1"), lambda route: held.append(route))
        page.get_by_role("button", name="checkout-1").click()
        expect(page.locator("#waterfall")).to_have_text("Loading…")
        page.get_by_role("button", name="search-1").click()
        expect(page.locator("#waterfall h2")).to_have_text("search-1")
        held[0].continue_()
        with page.expect_response("**/api/runs?*"):
            pass
        expect(page.locator("#waterfall h2")).to_have_text("search-1")
        page.get_by_role("button", name="Close").click()
        page.set_viewport_size({"width": 400, "height": 500})
        page.get_by_role("button", name="health-1").click()
        expect(page.locator(".call")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_ten_thousand_spans_open(page):
    append(
        "a.log", span_line("t", span="0"), *(span_line("t", str(n // 2), str(n + 1)) for n in range(9_999))
    )
    cli("a.log", "-o", "out.jsonl")
    with dashboard("ui", "out.jsonl") as url:
        page.goto(f"{url}#view=traces&trace=t")
        expect(page.locator(".call")).to_have_count(10_000)
        page.locator(".call").last.scroll_into_view_if_needed()
        expect(page.locator(".call").last).to_be_visible()


def test_a_live_list_stays_put(page):
    Path("streamer.toml").write_text(
        '[jobs.shop]\ninput = "logs"\noutput = "out/"\nfollow = true\nwait = "100ms"\nsegment-age = 0'
    )
    with dashboard("run", "--ui") as url:
        page.goto(url)
        traces = show(page, "Traces")
        expect(page.locator("#traces .grid")).to_contain_text("No traces")
        append("logs/a.log", (FIXTURES / "shop.log").read_text())
        expect(traces).to_have_count(3)
        page.select_option("#order", "slowest")
        expect(traces.locator("button")).to_have_text(["checkout-1", "search-1", "health-1"])
        page.get_by_role("button", name="checkout-1").click()
        expect(page.locator(".call")).to_contain_text(
            ["web", "stock", "postgres", "payments", "bank", "mail"]
        )
        append("logs/a.log", span_line("slow", start="2026-03-14T09:00:00Z", end="2026-03-14T09:00:09Z"))
        refresh = page.get_by_role("button", name="There is more")
        expect(refresh).to_be_visible()
        expect(page.locator("#waterfall")).to_be_focused()
        expect(traces).to_have_count(3)
        refresh.click()
        expect(traces.first).to_contain_text("slow")
    with dashboard("run", "--ui") as url:
        page.goto(url)
        expect(show(page, "Traces")).to_have_count(4)
