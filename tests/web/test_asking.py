"""An on-call engineer's questions, in a real browser."""

import json
import random
from pathlib import Path

from playwright.sync_api import expect

from tests.logs.writing import T, event, span
from tests.results.test_questions import drawn_requests, log_of, slow_down
from tests.runners.daemon.driving import append
from tests.running import cli
from tests.web.serving import dashboard, show


def incident():
    """Writes an output in which pay gets slow at 14:00, and returns its requests."""
    requests = drawn_requests(random.Random(0), 400, slow_down)
    Path("a.log").write_text(log_of(requests))
    cli("a.log", "-o", "out.jsonl")
    return requests


def test_what_got_slow_who_calls_it_and_why_it_fails(page):
    requests = incident()
    with dashboard("ui", "out.jsonl") as url:
        page.goto(f"{url}#view=services")
        failed = sum(request["fails"] for request in requests)
        expect(page.locator(".causes tbody td").first).to_have_text(str(failed))
        page.fill("#at", "14:00")
        expect(page.locator("#comparison tbody td").first).to_have_text("pay charge")
        expect(page.locator("#comparison")).not_to_contain_text("too few traces")
        page.fill("#at", requests[-3]["start"].isoformat())
        expect(page.locator("#comparison")).to_contain_text("too few traces")
        page.fill("#service", "PA")
        expect(page.locator("#one-service h2").first).to_have_text("Who calls pay")
        callers, slowest = (page.locator("#one-service table").nth(index).locator("td") for index in (0, 1))
        expect(callers.first).to_have_text("web")
        longest = max(length for request in requests for length in request["pay"])
        expect(slowest.first).to_have_text(f"{longest} ms")


def test_a_dragged_window_chooses_traces(page):
    incident()
    with dashboard("ui", "out.jsonl") as url:
        page.goto(url)
        expect(page.locator("#traces .pager")).to_contain_text("of 400")
        box = page.locator("#periods svg").bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 20)
        page.mouse.up()
        expect(page.locator("#until")).not_to_have_value("")
        window = "--since", page.input_value("#since"), "--until", page.input_value("#until")
        count = json.loads(cli("summary", "out.jsonl", "--json", *window).stdout)["traces"]
        assert 0 < count < 400
        expect(page.locator("#traces .pager")).to_contain_text(f"of {count}")
        show(page, "Logs")
        show(page, "Services")
        expect(page.locator("#totals")).to_contain_text(f"{count} traces")


def test_an_id_comes_first_and_its_waterfall_folds(page):
    children = [span(f"c{n}", 2 + n, 3 + n, "a", "db", T, name="query") for n in range(6)]
    others = [span("b", 2, 3.5, trace=T, service="mail"), event(30, f"see {T}")]
    append("a.log", *(f"{line}\n" for line in [span("a", 1, 9, trace=T), *children, *others]))
    cli("a.log", "-o", "out.jsonl")
    with dashboard("ui", "out.jsonl") as url:
        page.goto(url)
        page.fill("#search", T.upper())
        expect(page.locator("#traces tbody button")).to_have_text([T, "t"])
        page.press("#search", "Enter")
        expect(page.locator("#waterfall")).to_be_focused()
        expect(page.locator(".folded")).to_contain_text("5 more × db query")
        expect(page.locator(".ticks")).to_contain_text("8 s")
        expect(page.locator(".legend")).to_contain_text("placed by time")
        page.get_by_role("link", name="Show all").click()
        expect(page.locator(".call.is-critical")).to_have_count(7)
        page.get_by_role("button", name="Close").click()
        expect(page.get_by_role("button", name=T)).to_be_focused()
        show(page, "Services")
        expect(page.locator("#map .by-time")).to_have_text(["web → mail: 1 call, 0 errors, placed by time"])


def test_the_map_of_twenty_services_singles_one_out(page):
    lines = [span(f"s{n}", 1 + n, 59 - n, f"s{n // 3}" if n else None, f"service{n}") for n in range(20)]
    append("a.log", *(f"{line}\n" for line in lines))
    cli("a.log", "-o", "out.jsonl")
    with dashboard("ui", "out.jsonl") as url:
        page.goto(f"{url}#view=services")
        nodes = page.locator("#map .node")
        expect(nodes).to_have_count(20)
        assert len({node.get_attribute("transform") for node in nodes.all()}) == 20
        nodes.filter(has_text="service4:").hover()
        near = page.locator("#map .node:not(.is-dim) text:not(.detail)")
        expect(near).to_have_text([f"service{n}" for n in (1, 4, 12, 13, 14)])


def test_fast_typing_in_two_filters_keeps_both(page):
    incident()
    with dashboard("ui", "out.jsonl") as url:
        page.goto(url)
        expect(page.locator("#traces .pager")).to_contain_text("of 400")
        page.evaluate(
            """() => {
              for (const [id, value] of [["name", "charge"], ["slower", "1h"]]) {
                Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input"));
                render();
              }
            }"""
        )
        expect(page.locator("#traces .grid")).to_have_text("No trace matches.")
        assert (page.input_value("#name"), page.input_value("#slower")) == ("charge", "1h")


def test_a_copied_link_shows_the_view_and_no_form(page):
    incident()
    with dashboard("ui", "out.jsonl") as url:
        page.goto(f"{url}#view=traces&errors=1")
        expect(page.locator("#traces tbody tr").first).to_be_visible()
        page.get_by_role("button", name="Copy link").click()
        page.goto(page.inner_text("#copied code"))
        assert url not in page.url
        expect(page.locator("#traces tbody tr").first).to_contain_text("KeyError")
        show(page, "Run")
        expect(page.locator("#form")).to_be_hidden()


def test_open_traces_are_counted_while_there_is_none_to_list(page):
    append("streamer.toml", '[jobs.a]\ninput = "logs"\noutput = "out/"\nfollow = true\nwait = "1h"')
    append("logs/a.log", span("a", 1, 2) + "\n")
    with dashboard("run", "--ui") as url:
        page.goto(f"{url}#view=traces")
        expect(page.locator("#traces .grid")).to_contain_text("1 is open")


def test_a_services_own_steps_are_not_its_callers_or_its_slowest_calls(page):
    reason = f"{'while handling the request ' * 10}the bank is closed"
    lines = [span("a", 1, 9), span("b", 2, 8, "a", "pay"), span("c", 3, 7, "b", "pay")]
    append("a.log", *(f"{line}\n" for line in [*lines, event(6, reason, "c", "pay", level="error")]))
    cli("a.log", "-o", "out.jsonl")
    with dashboard("ui", "out.jsonl") as url:
        page.goto(f"{url}#view=services&service=pay")
        expect(page.locator("#one-service tbody td:first-child")).to_have_text(["web", "6 s"])
        expect(page.locator(".causes .error")).to_have_text(reason)
