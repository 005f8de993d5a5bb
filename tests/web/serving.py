import os
import re
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.databases import program
from tests.running import COMMAND


@contextmanager
def dashboard(*args, port=0, crashes=False):
    """Gives the printed URL. One that `crashes` is killed at the end, with no chance to clean up."""
    with subprocess.Popen(
        [*COMMAND, *map(str, args), "-q", "--listen", str(port)], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0]
            if crashes:
                return
            process.terminate()
            assert "Traceback" not in process.communicate(timeout=30)[1]
            assert process.returncode == 0
        finally:
            process.kill()


@contextmanager
def chromium():
    path = os.environ.get("STREAMER_TEST_CHROMIUM") or program(
        "chromium", "chromium-browser", hint="install chromium"
    )
    with sync_playwright() as playwright:
        environment = os.environ | {"TMPDIR": "/tmp"}  # The path of its socket must be short.
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"], env=environment)
        yield browser
        browser.close()


def fill(page, **fields):
    page.get_by_role("tab", name="Run").click()
    for name, value in fields.items():
        control = page.locator(f"#form [name={name}]").first
        control.evaluate("element => element.closest('details')?.setAttribute('open', '')")
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("element => element.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(value)


def start(page, **fields):
    fill(page, **fields)
    page.get_by_role("button", name="Start").click()


def show(page, view):
    page.get_by_role("tab", name=view).click()
    return page.locator(f"#{view.lower()} tbody tr")


def ended(page, run, state="done"):
    expect(page.locator("#shown-run")).to_have_value(str(run))
    expect(page.locator("#state")).to_have_text(state)
