"""An editor at the console, who uses only the keyboard."""

import os
from functools import cache
from pathlib import Path

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from tests.support.browser import texts
from tests.support.publisher import eventually
from tests.support.tools import INSTALLED, unavailable

_AXE = """const done = arguments[0];
axe.run({ resultTypes: ["violations"] }).then(({ violations }) => done(violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes[0].html}`)));"""
_AFTER_FOCUS = """const at = document.activeElement;
return at.closest("main > *") && (at.closest("label") ?? at).nextElementSibling?.id"""


@cache
def _axe():
    if not (file := INSTALLED.parent / "node/node_modules/axe-core/axe.min.js").exists():
        unavailable("axe-core is not installed: see docs/architecture.md#tools-that-tests-need")
    return file.read_text()


class Editor:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def go(self, address, key=None):
        """Loads it afresh."""
        self.browser.get("about:blank")
        self.browser.get(address)
        if key:
            self.fill("Your key", key)
            self.press("Sign in")
            self.sees("Sign out")
        self.settle()

    def settle(self):
        eventually(
            lambda: texts(self.browser, "h1") and not texts(self.browser, '[aria-busy="true"]'), 20
        )

    def _on(self, path, act):
        def attempt():
            try:
                found = [e for e in self.browser.find_elements("xpath", path) if e.is_displayed()]
                return found and (act(found[-1]) or True)
            except StaleElementReferenceException:
                return False

        eventually(lambda: not texts(self.browser, '[aria-busy="true"]') and attempt(), 20)

    def press(self, name, within=""):
        """A name may be the start of a label."""
        kinds = "self::button or self::a or self::summary"
        named = f'starts-with(@aria-label, "{name}") and contains("{name}", ":") or .="{name}"'
        self._on(
            f"{_section(within)}//*[{kinds}][{named}]", lambda found: found.send_keys(Keys.ENTER)
        )

    def fill(self, label, text, within=""):
        def enter(field):
            if field.tag_name == "select":
                Select(field).select_by_visible_text(text)
            else:
                field.send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, text)

        self._on(f'{_section(within)}//label[span="{label}"]/*[2]', enter)

    def value(self, name):
        return self.run("return document.getElementsByName(arguments[0])[0].value", name)

    def sees(self, text, selector="body"):
        try:
            eventually(lambda: any(text in found for found in texts(self.browser, selector)), 20)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {texts(self.browser, selector)}") from None

    def is_told(self, text, kind=""):
        """And the focus has stayed on the page, with the message's first button next."""
        self.sees(text, f"#done.{kind}" if kind else '#done[class=""]')
        self.settle()
        assert self.run(_AFTER_FOCUS) == "done"
        return self.run(
            "return document.activeElement.ariaLabel || document.activeElement.textContent"
        )

    def check(self, name):
        """On a light desktop and a dark phone. With SCREENSHOTS=folder, all four are saved."""
        folder, command = os.environ.get("SCREENSHOTS"), self.browser.execute_cdp_cmd
        self.settle()
        if not self.run("return Boolean(window.axe)"):
            self.run(_axe())
        for width, scheme in [(1280, "dark"), (390, "light")] * bool(folder) + [
            (390, "dark"),
            (1280, "light"),
        ]:
            size = {"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": False}
            command("Emulation.setDeviceMetricsOverride", size)
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            command("Emulation.setEmulatedMedia", {"features": features})
            assert self.browser.execute_async_script(_AXE) == [], (name, width, scheme)
            assert self.run("return document.documentElement.scrollWidth") <= width, (name, width)
            if folder:
                self.browser.save_screenshot(Path(folder, f"{name}-{width}-{scheme}.png"))


def _section(heading):
    return {"": "", "dialog": "//dialog", "done": '//*[@id="done"]'}.get(
        heading, f'//section[h2="{heading}"]'
    )
