import os
import re
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.databases import program
from tests.running import COMMAND


@contextmanager
def dashboard(*args):
    """Gives the printed URL."""
    with subprocess.Popen(
        [*COMMAND, *map(str, args), "-q", "--listen", "0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0]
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
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        browser.close()


def start(page, kind="csv", **fields):
    page.get_by_role("tab", name="Run").click()
    page.select_option("[name=command]", kind)
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    page.get_by_role("button", name="Start").click()
