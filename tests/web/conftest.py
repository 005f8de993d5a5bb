import pytest
from playwright.sync_api import expect

from tests.web.serving import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    with chromium() as browser:
        # Without the page's own policy, a test fails if data is ever put in as markup.
        page, errors = browser.new_page(bypass_csp=True), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
