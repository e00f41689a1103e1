import pytest

from tests.review.browser import chromium


@pytest.fixture(scope="package")
def shared_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("downloads")) as page:
        yield page


@pytest.fixture
def page(shared_browser):
    shared_browser.resize(1200, 800)
    yield shared_browser
    assert not shared_browser.browser.get_log("browser")  # no script error, and nothing was fetched
