import pytest
from browser import HAS_CHROMIUM, Browser


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    if not HAS_CHROMIUM:
        pytest.skip("only Debian packages chromium-headless-shell")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.quit()


@pytest.fixture
def page(chromium):
    yield chromium
    assert not chromium.run("window.hacked")
    assert not chromium.seen("Runtime.exceptionThrown")
    assert not [each for each in chromium.seen("Log.entryAdded") if each["entry"]["source"] == "security"]
    chromium.close_tab()
