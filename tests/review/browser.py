"""Chromium, which all tests of the HTML pages share."""

import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import unavailable

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-quic"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
ENTER, TAB, LEFT, RIGHT = "\ue007", "\ue004", "\ue012", "\ue014"
CONTROL, SHIFT = 2, 8  # as Chromium numbers them


class Page:
    def __init__(self, browser, downloads, chains):
        self.browser, self.downloads, self.chains = browser, downloads, chains

    def open(self, path="review.html"):
        self.browser.get("about:blank")  # or it would be a reload, which keeps the filters
        self.browser.get(Path(path).resolve().as_uri())

    def press(self, keys):
        self.chains(self.browser).send_keys(keys).perform()

    def hit(self, key, code, modifiers=0):
        """A key as any layout may send it."""
        for kind in ("rawKeyDown", "keyUp"):
            event = {"type": kind, "key": key, "code": code, "modifiers": modifiers}
            self.browser.execute_cdp_cmd("Input.dispatchKeyEvent", event)

    def double_click(self, selector):
        self.chains(self.browser, duration=0).double_click(self.find(selector)[0]).perform()

    def run(self, script):
        return self.browser.execute_script(script)

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return self.find(selector)[0].text

    def texts(self, selector):
        return [found.text for found in self.find(selector)]

    def pair(self):
        about = (self.text(f"#{side} .about span") for side in ("question", "original"))
        return tuple(int(text.removeprefix("#")) for text in about)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def overflow(self):
        """How far the page can be scrolled sideways."""
        boxes = "[...document.querySelectorAll('html, main')]"
        return self.run(f"return Math.max(...{boxes}.map((b) => b.scrollWidth - b.clientWidth))")

    def copied_by(self, selector):
        """What a button puts on the clipboard, which only the page itself may read."""
        self.run("navigator.clipboard.writeText = async (text) => (window.copied = text)")
        self.find(selector)[0].click()
        return self.run("return window.copied")

    def save(self, to="saved.csv"):
        self.hit("s", "KeyS", CONTROL)
        for _ in range(1200):
            for file in self.downloads.glob("*.csv"):
                if file.stat().st_size:
                    return shutil.move(file, to)
            time.sleep(0.05)
        pytest.fail("nothing was downloaded")


@contextmanager
def chromium(downloads):
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = map(shutil.which, ("chromium", "chromedriver"))
    if not (program and driver):
        unavailable("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    allowed = {"profile.default_content_setting_values.automatic_downloads": 1}
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(downloads)} | allowed
    )
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield Page(browser, downloads, webdriver.ActionChains)
