"""An editor's jobs in Chromium, on the real service."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from streamrec.service.runner import API, ROLES
from tests.support.api import call
from tests.support.browser import chromium, texts
from tests.support.publisher import eventually
from tests.support.running import running

pytestmark = pytest.mark.timeout(400)

MARKUP = "<img src=x onerror=alert(1)> & other headlines"
STORIES = {
    "https://news.example/ferry?a=1": ("Ferry strike ends after nine days", "local"),
    "rates": ("Central bank raises rates again", "business"),
    "final": ("Cup final goes to penalties", "sport"),
    "markup": (MARKUP, "local"),
}
FERRY = next(iter(STORIES))


class Editor:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url
        self.site = partial(call, url, key="site")

    def _on(self, path, act):
        def attempt():
            try:
                found = [e for e in self.browser.find_elements("xpath", path) if e.is_displayed()]
                return found and (act(found[-1]) or True)
            except StaleElementReferenceException:
                return False

        eventually(lambda: not texts(self.browser, '[aria-busy="true"]') and attempt(), 20)

    def press(self, name):
        """By the keyboard."""
        path = f'//*[self::button or self::a or self::summary][@aria-label="{name}" or .="{name}"]'
        self._on(path, lambda found: found.send_keys(Keys.ENTER))

    def fill(self, label, text):
        def enter(field):
            if field.tag_name == "select":
                Select(field).select_by_visible_text(text)
            else:
                field.clear()
                field.send_keys(text)

        self._on(f'//label[span="{label}"]/*[2]', enter)

    def sees(self, text, selector="body"):
        eventually(lambda: any(text in found for found in texts(self.browser, selector)), 20)

    def slate(self, **visit):
        return self.site("/v1/slates", {"learn": False, **visit}).ids[0]

    def photograph(self, name):
        """To look at them, name a folder in SCREENSHOTS."""
        width = self.browser.execute_script("return [innerWidth, document.body.scrollWidth]")
        assert width[1] <= width[0]
        if folder := os.environ.get("SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder, f"{name}.png"))


def steer_stories(editor):
    editor.fill("Headline, section, site, tag or id", "FERRY")
    editor.press("Search")
    title = STORIES[FERRY][0]
    eventually(lambda: texts(editor.browser, ".title") == [title], 20)
    editor.press(f"Pin: {title}")
    editor.fill("In slot", "3")
    editor.photograph("pin")
    editor.press("Pin")
    editor.sees("is pinned to slot 3", "#done")
    assert editor.slate()[2] == FERRY
    editor.press("Undo")
    editor.sees("undone", "#done")
    assert call(editor.url, "/v1/pins", key="editors").json == {"pins": []}

    for action, place in (("Boost", 0), ("Bury", -1)):
        editor.press(f"{action}: {title}")
        editor.press(action)
        eventually(lambda: editor.slate()[place] == FERRY, 20)  # noqa: B023
    editor.press(f"Why?: {title}")
    editor.sees("It is buried", "dialog")
    editor.press("Close")
    editor.press(f"Take down: {title}")
    editor.press("Take down")
    editor.sees("is taken down", "#done")
    assert FERRY not in editor.slate()

    editor.press("In force")
    editor.sees("Buried everywhere · until")
    editor.photograph("in-force")
    editor.press(f"Put back: {title}")
    editor.sees("Nothing is taken down")
    editor.press(f"Remove: {title}")
    editor.sees("Nothing is boosted or buried")
    assert FERRY in editor.slate()


def run_an_experiment(editor):
    editor.press("Placements")
    editor.sees("There are none yet")
    editor.fill("Its name, as the site’s pages give it", "home/top")
    editor.press("Continue")
    editor.fill("No older than", "soon")
    editor.press("Save")
    editor.sees("No older than: 'soon' is not a duration", ".error")
    editor.fill("No older than", "12h")
    editor.fill("Only these sections", "Sport, Business")
    editor.fill("Never these languages", "de_AT")
    editor.press("Save")
    eventually(lambda: len(texts(editor.browser, "ol li")) == 2, 20)

    editor.press("Boost or bury a kind of story")
    editor.fill("Stories with this", "Author")
    editor.fill("Named", "Ana Diaz")
    editor.press("Add")
    editor.sees("The author “ana diaz”")
    editor.fill("Never these authors", "Bo")
    editor.press("Save")
    editor.sees("Never these authors: bo")
    saved = call(editor.url, "/v1/placements/home%2Ftop", key="editors").json["placement"]
    assert (saved["exclude_languages"], saved["boosts"][0]["author"]) == (["de-at"], "ana diaz")

    editor.press("Start an experiment")
    editor.fill("Stories", "Latest")
    editor.press("Start")
    editor.sees("too early to tell")
    for number in range(300):
        visit = {"user_id": f"u{number}", "visit_id": "v", "placement": "home/top"}
        [slate] = editor.site("/v1/slates", visit).json["slates"]
        if slate["variant"] == "trial" or not number % 3:
            editor.site("/v1/clicks", visit | {"article_id": "final", "dwell_ms": 42_000})

    def has_a_winner():
        return call(editor.url, "/v1/experiments/home%2Ftop", key="editors").json["winner"]

    eventually(has_a_winner)
    editor.fill("As this reader", "u0")
    editor.press("Preview")
    eventually(lambda: texts(editor.browser, "ol .title") == [STORIES["rates"][0]], 20)
    editor.browser.refresh()
    editor.sees("“trial” wins")
    editor.photograph("placement")
    editor.press("Promote the winner: trial")
    editor.sees("Winner promoted")
    assert (
        editor.site("/v1/slates", {"placement": "home/top"}).json["slates"][0]["mode"] == "latest"
    )


def run_a_headline_test(editor, site):
    title, better = STORIES["rates"][0], "Your mortgage is about to cost <more>"
    editor.press("Stories")
    editor.fill("Headline, section, site, tag or id", "bank")
    editor.press("Search")
    editor.press(f"Headlines: {title}")
    editor.sees("This story has no test")
    editor.press("Add")
    editor.sees("title: is empty", ".error")
    for text in (better, "Rates: what now?"):
        editor.fill("Another headline", text)
        editor.press("Add")
        editor.sees(text, ".title")

    route, clicks = "/v1/stories/rates/headlines", Counter()
    for turn in range(6):  # on the topics
        for answer in site.visits([f"h{turn}-{n}" for n in range(40)], candidates=["rates"]):
            [item] = answer["items"]
            if item.get("headline_title") == better or answer["user_id"].endswith("7"):
                site.click(answer, "rates")
                clicks[item["headline"]] += 1

    def counted():
        arms = call(editor.url, route, key="editors").json["headlines"]
        return +Counter({arm["id"]: arm["clicks"] for arm in arms})

    eventually(lambda: counted() == clicks)
    editor.sees("more clicks than the original alone")
    editor.photograph("headlines")
    call(editor.url, f"{route}/c", method="DELETE", key="editors")  # another editor
    editor.press(f"Make it the winner: {better}")
    editor.sees("Someone else has changed this", "#done")
    editor.sees("No longer shown")
    editor.press(f"Make it the winner: {better}")
    editor.sees("as an editor chose")
    given = {"mode": "given", "candidates": ["rates"]}
    assert editor.site("/v1/slates", given).json["slates"][0]["items"][0]["title"] == better
    editor.press("Headline tests")
    editor.sees("Winner fixed")


def look_back(editor):
    editor.press("Past slates")
    editor.fill("With this id", "u0")
    editor.press("Look up")
    editor.sees("Clicked, and read for 42 s")
    editor.photograph("past")
    editor.site("/v1/readers/u0", method="DELETE")
    editor.press("Look up")
    editor.sees("or they have been erased")


def test_an_editor_steers_stories_runs_an_experiment_and_looks_back(site):
    with chromium(1280, 1100) as browser:
        with running(site, [*ROLES, API], api_key="site", editor_key="editors") as service:
            editor = Editor(browser, service.endpoint.url)
            browser.get(f"{editor.url}/console")
            for key, result in (("site", "not the editors’ key"), ("editors", "No story has been")):
                editor.fill("Editors’ key", key)
                editor.press("Sign in")
                editor.sees(result)
            for name, (title, section) in STORIES.items():
                site.publish(name, title, section=section)
            eventually(lambda: len(editor.slate()) == 4)
            editor.press("Search")
            editor.sees(MARKUP, ".title")
            editor.photograph("stories")
            steer_stories(editor)
            run_an_experiment(editor)
            look_back(editor)
            run_a_headline_test(editor, site)

            phone = {"width": 360, "height": 1200, "deviceScaleFactor": 1, "mobile": True}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
            for view, text in (
                ("stories", "Why?"),
                ("headlines/rates", "Go on testing"),
                ("placements/home%2Ftop", "The last one ran"),
            ):
                browser.get(f"{editor.url}/console/#{view}")
                editor.sees(text)
                editor.photograph(f"phone-{view[:7]}")
            loaded = browser.execute_script(
                "return performance.getEntriesByType('resource').map((e) => e.name)"
            )
            assert all(address.startswith(editor.url) for address in loaded)
        editor.press("Stories")
        editor.sees("The service does not answer", ".error")
