"""Two editors' jobs in Chromium, on the real service."""

from collections import Counter
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from selenium.webdriver import ActionChains

from streamrec.service.runner import API, ROLES
from tests.support.api import call
from tests.support.browser import chromium, texts
from tests.support.commands import result
from tests.support.console import Editor
from tests.support.publisher import Publisher, eventually
from tests.support.running import running

MARKUP = "<img src=x onerror=alert(1)> & other headlines"
STORIES = {
    "https://news.example/ferry?a=1": ("Ferry strike ends after nine days", "local"),
    "rates": ("Central bank raises rates again", "business"),
    "final": ("Cup final goes to penalties", "sport"),
    "markup": (MARKUP, "local"),
}
FERRY_ID = next(iter(STORIES))
FERRY, RATES, FINAL, _ = (title for title, _ in STORIES.values())


@pytest.fixture(scope="module")
def newsroom(kafka):
    with (
        closing(Publisher(kafka, "console-")) as site,
        running(site, [*ROLES, API], api_key="site", editor_key="editors") as service,
        chromium(1280, 1100) as first,
        chromium(1280, 1100) as second,
    ):
        url, ana, ben = service.endpoint.url, Editor(first), Editor(second)
        api, desk = (partial(call, url, key=key) for key in ("site", "editors"))
        keys = [result("editors", "--add", name, site=site)["key"] for name in ("Ana", "Ben")]
        ana.go(f"{url}/console/#stories")
        ana.check("sign-in")
        ana.fill("Your key", "site")
        ana.press("Sign in")
        ana.sees("not an editor’s key")
        for editor, key in zip((ana, ben), keys, strict=True):
            editor.go(f"{url}/console/#stories", key)
            editor.sees("No story has been")
        for name, (title, section) in STORIES.items():
            site.publish(name, title, section=section)

        def slate(**visit):
            return api("/v1/slates", {"learn": False, **visit}).ids[0]

        def both_open(view):
            for editor in (ana, ben):
                editor.run("sessionStorage.removeItem('typed search')")
                editor.go(f"{url}/console/#{view}")

        eventually(lambda: len(slate()) == 4)
        for name in ("rail", "home/top"):
            api("/v1/slates", {"placement": name, "reports_impressions": True})
        eventually(lambda: len(desk("/v1/labels").json["placements"]) == 2)
        yield SimpleNamespace(**locals())


def act(editor, action, title, **fields):
    editor.press(f"{action}: {title}")
    for label, text in fields.items():
        editor.fill(label.replace("_", " "), text, "dialog")
    editor.press(action, "dialog")


def test_pins_are_refused_over_a_colleagues_and_undone_alone(newsroom):
    ana, ben = newsroom.ana, newsroom.ben
    newsroom.both_open("stories")
    ana.sees(MARKUP, ".title")
    act(ana, "Pin", FERRY, In_slot="3")
    assert ana.is_told("is pinned to slot 3") == f"Pin: {FERRY}" and newsroom.slate()[2] == FERRY_ID
    ana.sees("Pinned to slot 3 everywhere", ".mark")
    ana.check("stories")
    act(ben, "Pin", FERRY, In_slot="2", Where="rail")
    ben.sees("Ana has changed this meanwhile. The story is now: Pinned to slot 3", "dialog .error")
    ben.check("pin")
    ben.press("Pin", "dialog")
    ben.is_told("is pinned to slot 2 in rail")
    ana.press("Undo", "done")
    ana.is_told("undone")
    assert [pin["placement"] for pin in newsroom.desk("/v1/pins").json["pins"]] == ["rail"]
    ben.press(f"Unpin everywhere: {FERRY}")
    ben.is_told("Ana has changed this meanwhile", "failed")
    ben.press(f"Unpin: {FERRY}")
    assert ben.is_told("no longer pinned in rail") == f"Why?: {FERRY}"
    act(ben, "Pin", RATES, In_slot="40")
    ben.is_told("only where a page asks for 40", "doubtful")
    ben.press("Undo", "done")
    ben.is_told("undone")


def test_a_double_click_unpins_one_story_and_the_log_undoes_it(newsroom):
    ana = newsroom.ana
    for slot, name in enumerate(("rates", "final"), 1):
        newsroom.desk(f"/v1/pins/{name}", {"slot": slot, "seconds": 600}, "PUT")
    newsroom.both_open("in-force")
    ana.check("in-force")
    first = ana.browser.find_element("css selector", "li button")
    ActionChains(ana.browser, duration=0).click(first).pause(0.25).click().perform()
    assert ana.is_told("no longer pinned") == "Pins"
    assert [pin["article_id"] for pin in newsroom.desk("/v1/pins").json["pins"]] == ["final"]
    newsroom.both_open("log")
    ana.check("log")
    for editor, told in ((newsroom.ben, ("undone",)), (ana, ("undone already", "failed"))):
        editor.run("document.querySelector('li button').focus()")
        editor.browser.switch_to.active_element.send_keys("\n")
        editor.is_told(*told)
    ana.sees("Ben undid a change")
    for name in ("rates", "final"):
        assert newsroom.desk(f"/v1/pins/{name}", method="DELETE").json["removed"] == 1


def test_boosts_of_other_stories_do_not_collide_and_of_the_same_one_do(newsroom):
    ana, ben = newsroom.ana, newsroom.ben
    newsroom.both_open("stories")
    act(ana, "Bury", FERRY)
    assert ana.is_told("is buried") == f"Bury: {FERRY}"
    act(ben, "Boost", FERRY)
    ben.sees("The story is now: Buried everywhere", "dialog .error")
    ben.press("Close")
    for _ in range(2):
        act(ben, "Boost", FINAL, By="A lot (×5)")
        ben.is_told("is boosted")
    assert newsroom.slate()[::3] == ["final", FERRY_ID]
    ana.press(f"Why?: {FERRY}")
    ana.fill("For this reader (optional)", "nobody")
    ana.press("Check")
    ana.sees(
        "It is buried, so it is shown only if nothing else is left. Nothing is known", "dialog"
    )
    ana.press("Close")
    ana.press("Undo", "done")
    ana.is_told("undone")
    [boost] = newsroom.desk("/v1/placements/*").json["placement"]["boosts"]
    assert (boost["article_id"], boost["factor"]) == ("final", 5)
    newsroom.both_open("in-force")
    for editor, told in ((ana, ("is removed",)), (ben, ("changed this boost meanwhile", "failed"))):
        editor.press(f"Remove: {FINAL}")
        assert editor.is_told(*told) == "Boosts"


def test_a_take_down_is_not_ended_or_undone_by_one_who_has_not_seen_the_latest(newsroom):
    ana, ben = newsroom.ana, newsroom.ben
    newsroom.both_open("stories")
    act(ana, "Take down", FERRY)
    assert ana.is_told("is taken down") == f"Why?: {FERRY}" and FERRY_ID not in newsroom.slate()
    act(ben, "Take down", FERRY)
    ben.sees("The story is now: Taken down", "dialog .error")
    newsroom.both_open("in-force")
    ben.press(f"Put back: {FERRY}")
    assert ben.is_told("is back") == "Taken down"
    newsroom.desk("/v1/takedowns/https:%2F%2Fnews.example%2Fferry%3Fa=1", b"", "PUT")
    ana.press(f"Put back: {FERRY}")
    ana.is_told("has changed this meanwhile", "failed")
    assert FERRY_ID not in newsroom.slate()
    ana.press(f"Put back: {FERRY}")
    ana.is_told("is back")


def live(newsroom, name="home%2Ftop"):
    return newsroom.desk(f"/v1/placements/{name}").json.get("placement")


def save(editor, warned=None):
    editor.press("Save")
    if warned:
        editor.sees(warned, "dialog")
        editor.press("Save all the same")


def test_a_draft_keeps_all_typing_is_previewed_and_outlives_a_colleagues_save(newsroom):
    ana, ben = newsroom.ana, newsroom.ben
    newsroom.both_open("placements")
    ana.sees("The site asks for it, and it has no settings yet")
    ana.check("placements")
    for editor in (ana, ben):
        editor.press("home/top")
    for age, cause in (("12", "give a unit, such as 12h"), ("soon", "'soon' is not a duration")):
        ana.fill("No older than", age, "Settings")
        ana.press("Save")
        ana.sees(f"No older than: {cause}", ".top .error")
    ana.fill("No older than", "12h", "Settings")
    ana.fill("Only these sections", "Sprots", "Settings")
    ana.press("Save")
    ana.sees("Did you mean “sport”?No story fits home/top", "dialog")
    ana.press("Close")
    ana.fill("Only these sections", "Sport, Business", "Settings")
    assert "Sport, local" in ana.run(
        "return [...document.activeElement.list.options].map((each) => each.value)"
    )
    ana.press("Boost or bury a kind of story")
    for _ in range(2):
        ana.fill("Named", "Sport")
        ana.press("Add to the draft", "Boosts")
    ana.browser.refresh()
    eventually(lambda: texts(ana.browser, "[data-key=Draft] .title") == [FINAL, RATES], 20)
    assert len(texts(ana.browser, "[data-key=Live] .title")) == 4 and live(newsroom) is None

    ben.fill("Slots", "3", "Settings")
    save(ben)
    assert ben.is_told("is saved") == "Save"
    save(ana)
    assert ana.is_told("Ben has changed this meanwhile. Your draft is kept.", "failed") == "Save"
    ana.sees("Ben changed this after you began: Set up · Slots: 3", "#meanwhile")
    ana.check("draft")
    save(ana)
    ana.is_told("is saved")
    saved = live(newsroom)
    assert [boost["section"] for boost in saved.pop("boosts")] == ["sport"]
    assert saved == {"count": 3, "max_age": "12h", "sections": ["sport", "business"]}

    ben.press("Delete")
    ben.is_told("Ana has changed this meanwhile", "failed")
    newsroom.both_open("placements/home%2Ftop")
    ana.press("Delete")
    ana.is_told("is deleted")
    ben.press("Go back to this")
    ben.is_told("Ana has changed this meanwhile", "failed")
    assert live(newsroom) is None
    ana.press("Undo", "done")
    ana.is_told("undone")
    ana.fill("Slots", "7", "Settings")
    ana.press("Discard the draft")
    ana.is_told("discarded")
    assert ana.value("count") == "3"


def test_an_experiment_is_drafted_judged_and_ended_once(newsroom):
    ana, ben = newsroom.ana, newsroom.ben
    newsroom.desk("/v1/placements/rail", {"sections": ["sport", "business"]}, "PUT")
    newsroom.both_open("placements/rail")
    ana.press("Set up an experiment")
    ana.fill("Stories", "Latest", "Experiment")
    ana.press("Add to the draft", "Experiment")
    ana.sees("This one starts when you save")
    assert "variants" not in live(newsroom, "rail")
    save(ana)
    ana.is_told("is saved")
    ana.sees("too early to tell")
    readers = {}
    for number in range(300):
        visit = {"user_id": f"u{number}", "visit_id": "v", "placement": "rail"}
        [slate] = newsroom.api("/v1/slates", visit).json["slates"]
        if slate["variant"] == "trial" or not number % 3:
            newsroom.api("/v1/clicks", visit | {"article_id": "final", "dwell_ms": 42_000})
        readers[slate["variant"]] = visit["user_id"]
    in_trial = readers["trial"]
    newsroom.api("/v1/conversions", {"conversion_id": "1", "user_id": in_trial})
    eventually(
        lambda: newsroom.desk("/v1/experiments/rail").json["variants"]["trial"]["conversions"]
    )
    newsroom.both_open("placements/rail")
    ana.sees("“trial” wins")
    ana.fill("As this reader", in_trial)
    ana.press("Preview")
    ana.sees(f"Live, variant “trial”{RATES}", "[data-key=Live]")
    ana.check("placement")
    ana.fill("As this reader", "")
    ana.fill("On this story’s page", "central bank")
    ana.press("Preview")
    eventually(lambda: texts(ana.browser, "[data-key=Live] .title") == [FINAL], 20)
    ben.fill("Judge it by", "Conversions")
    ben.sees("Gain in conversions")
    ben.fill("Slots", "1", "Settings")
    ben.press("Save")
    ben.sees("starts the experiment again", "dialog")
    ben.press("Close")
    ben.press("Discard the draft")
    ben.is_told("discarded")
    ana.press("End with the winner: trial")
    assert ana.is_told("now gets “trial”") == "Experiment"
    ben.press("End with this one: current")
    ben.is_told("Ana has changed this meanwhile", "failed")
    assert live(newsroom, "rail")["mode"] == "latest"

    ana.press("Shown")
    ana.fill("Placement", "rail")
    eventually(lambda: texts(ana.browser, ".figures b")[:1] == ["600"], 20)
    ana.sees(FINAL, "[data-key=Conversions]")
    ana.sees(FERRY, "[data-key='Shown to nobody']")
    ana.check("shown")
    ana.press("Overview")
    ana.sees(FINAL, "#trending")
    ana.check("overview")
    ana.press("Past slates")
    ana.fill("With this id", "u0")
    ana.press("Look up")
    ana.sees("Clicked, and read for 42 s")
    ana.check("past")
    newsroom.api("/v1/readers/u0", method="DELETE")
    ana.press("Look up")
    ana.sees("or they have been erased")


def test_a_headline_test_is_run_by_two(newsroom):
    ana, ben, site, better = (
        newsroom.ana,
        newsroom.ben,
        newsroom.site,
        "Your mortgage will cost <more>",
    )
    newsroom.both_open("stories")
    ana.fill("Words, or an id", "BANK")
    ana.press("Search")
    eventually(lambda: texts(ana.browser, ".title") == [RATES], 20)
    for editor in (ana, ben):
        editor.press(f"Headlines: {RATES}")
        editor.sees("This story has no test")
    ana.press("Add")
    ana.sees("The headline: is empty", ".error")
    for editor, text in ((ana, better), (ben, "Rates: what now?")):
        editor.fill("Another headline", text)
        editor.press("Add")
    assert (
        ana.is_told("It is in the test") == ben.is_told("What you typed is kept", "failed") == "Add"
    )
    ben.press("Add")
    ben.is_told("It is in the test")
    assert ben.value("title") == ""

    route, clicks = "/v1/stories/rates/headlines", Counter()
    for turn in range(6):  # on the topics
        for answer in site.visits([f"h{turn}-{n}" for n in range(40)], candidates=["rates"]):
            [item] = answer["items"]
            if item.get("headline_title") == better or answer["user_id"].endswith("7"):
                site.click(answer, "rates")
                clicks[item.get("headline")] += 1
    del clicks[None]
    eventually(
        lambda: (
            +Counter({a["id"]: a["clicks"] for a in newsroom.desk(route).json["headlines"]})
            == clicks
        )
    )
    newsroom.both_open("headlines/rates")
    ana.sees("more clicks than the original alone")
    ana.check("headlines")
    for first, second, told in (
        ("Withdraw: Rates: what", f"Make it the winner: {better}", "is withdrawn"),
        (f"Make it the winner: {better}", "End, and go back to the original", "Every reader now"),
        ("Go on testing", "Go on testing", "The test goes on"),
        ("End, and go back to the original", f"Withdraw: {better}", "The test has ended"),
    ):
        ben.press(first)
        ben.is_told(told)
        ana.press(second)
        ana.is_told("Ben has changed this meanwhile", "failed")
    ben.press("Undo", "done")
    ben.is_told("undone")
    ana.press("Headline tests")
    ana.sees("Running")
    ana.check("headline-tests")


def test_it_loads_nothing_from_elsewhere_and_a_withdrawn_key_is_signed_out(newsroom):
    ben = newsroom.ben
    loaded = ben.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert loaded and all(address.startswith(newsroom.url) for address in loaded)
    result("editors", "--withdraw", "Ben", site=newsroom.site)
    eventually(lambda: call(newsroom.url, "/v1/pins", key=newsroom.keys[1]).status == 401)
    ben.press("Stories")
    ben.sees("With an editor’s key")
    conditions = {"offline": True, "latency": 0, "throughput": -1}
    ben.browser.set_network_conditions(**conditions)
    ben.press("Log")
    ben.sees("The service does not answer", ".error")
