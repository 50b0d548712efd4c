"""Headless Chromium and Firefox, and plain requests to a test's own server."""

import http.client
import os
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from selenium import webdriver

from tests.support.tools import need

_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# Under its own name, HeadlessChrome, it would be taken for a crawler.
_READER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0"


@contextmanager
def chromium(width=1440, height=900):
    """Selenium is given both programs' paths, so it looks for nothing and downloads nothing."""
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    for flag in [*_QUIET.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    options.add_argument(f"--user-agent={_READER}")
    options.add_argument(f"--window-size={width},{height}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as browser:
        yield browser


@contextmanager
def firefox(width=1440, height=900):
    options = webdriver.FirefoxOptions()
    options.binary_location = need("firefox-esr")
    for flag in ("--headless", f"--width={width}", f"--height={height}"):
        options.add_argument(flag)
    with webdriver.Firefox(options, webdriver.FirefoxService(need("geckodriver"))) as browser:
        yield browser


def texts(browser, selector):
    """The text of each visible match, read in one go because the page keeps changing."""
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((found) => found.checkVisibility()).map((found) => found.textContent)"""
    return browser.execute_script(script, selector)


def request(address, path="/", body=None, **headers):
    """A GET, or with a body a POST. Gives the status, the headers and the text."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
