"""Several sites in one deployment."""

import json

import pytest

from streamrec.bandit import reads
from streamrec.catalog import edits
from streamrec.datasets.articles import read_articles
from streamrec.errors import UserError
from streamrec.events import Click, Widget
from streamrec.events.decoding import BadEvent, decode
from streamrec.service.api import Endpoint
from streamrec.settings import Settings
from tests.support.api import memory_api
from tests.support.desk import Desk, ids

POST, HERALD = "https://post.example", "https://herald.example"


def group():
    desk = Desk()
    desk.publish("shared")
    desk.publish("wire", sites={"post": f"{POST}/w", "herald": f"{HERALD}/w"})
    for site in ("post", "herald"):
        desk.publish(site, sites={site: None})
    return desk


def test_an_article_with_sites_is_served_only_on_them_in_every_mode_and_even_if_pinned():
    desk = group()
    desk.pin("herald", 1)
    for mode in ("personal", "most-read", "latest"):
        assert set(desk.slate(site="post", mode=mode)) == {"shared", "wire", "post"}
        assert desk.slate(mode=mode) == desk.slate(site="other", mode=mode) == ["shared"]
    assert desk.slate(site="post", candidates=["herald", "post"]) == ["post"]
    assert desk.slate(site="herald")[0] == "herald"


def test_a_revision_keeps_the_sites_that_it_leaves_out_and_an_empty_list_clears_them():
    desk = group()
    desk.publish("post", "Corrected")
    assert "post" not in desk.slate(site="herald")
    desk.publish("post", "Corrected", sites={})
    assert "post" in desk.slate(site="herald")


def test_a_placement_gives_its_site_to_visits_that_name_none():
    desk = group()
    desk.place("top", site="Herald")
    answer = desk.visit("ann", placement="top", article_id="herald")
    assert (answer.site, set(ids(answer))) == ("herald", {"shared", "wire"})
    assert desk.visit(placement="top", site="post").site == "post"
    assert desk.slate(site="herald", mode="most-read")[0] == "herald"


def test_readers_and_take_downs_are_shared():
    desk = group()
    desk.visit("ann", site="post", article_id="wire")
    assert "wire" not in desk.slate("ann", site="herald")
    desk.write(*edits.set_taken_down(desk.ranker.catalog, "wire", True, desk.now).records)
    assert not any("wire" in desk.slate(site=site) for site in ("post", "herald"))


def test_each_site_has_its_own_most_read_however_the_read_names_it_and_after_a_restore():
    desk = group()
    desk.send(*(Click("shared", f"p{n}", site="post") for n in range(9)))
    desk.visit("h1", site="herald", article_id="wire")
    desk.send(Click("wire", "h2", site="herald"))
    desk.click(desk.visit(site="herald", candidates=["wire"]))
    desk.send(Click("shared", "h3", site="herald"), Click("shared", "h4", site="herald"))
    for _ in range(2):
        desk.wait(1)
        assert desk.slate(site="post", mode="most-read")[0] == "shared"
        assert desk.slate(site="herald", mode="most-read")[:2] == ["wire", "shared"]
        widgets = [Widget(mode="most-read", count=1)]
        assert desk.slate(site="herald", widgets=widgets) == ["wire"]
        desk.restore()


def test_made_up_sites_cannot_push_a_real_one_out(monkeypatch):
    monkeypatch.setattr(reads, "MOST_SITES", 3)
    desk = group()
    desk.send(Click("wire", "a", site="post"), Click("wire", "b", site="post"))
    for n in range(10):
        desk.send(Click("shared", f"u{n}", site=f"junk{n}"))
    desk.restore()
    assert len(sites := desk.ranker.snapshot.reads.sites) == 3 and "post" in sites


def test_a_page_is_its_origins_site_and_gets_that_sites_addresses():
    with memory_api(api_key="key", site=[f"Post={POST}", f"herald={HERALD}"]) as api:
        api.publish(
            "wire", url="https://wire.example/w", sites={"post": f"{POST}/w", "herald": None}
        )

        def url(site, **headers):
            body = {"site": site, "mode": "latest", "count": 1, "visit_id": "v"}
            [slate] = api("/v1/slates", body, **headers).json["slates"]
            return slate["site"], slate["items"][0]["url"]

        assert url("herald", Origin=POST) == url("post", Authorization="Bearer key")
        assert url("herald", Origin=POST) == ("post", f"{POST}/w")
        assert url("post", Origin=HERALD) == ("herald", "https://wire.example/w")
        api("/v1/clicks", {"article_id": "a1", "visit_id": "v", "site": "herald"}, Origin=POST)
        assert json.loads(api.values("click")[0])["site"] == "post"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([POST], "takes NAME=ORIGIN"),
        (["post=post.example"], "a scheme and a host"),
        ([f"post={POST}", f"herald={POST}/"], "to both post and herald"),
    ],
)
def test_a_bad_site_flag_is_explained(given, cause):
    with pytest.raises(UserError, match=cause):
        Endpoint(Settings(site=given))


@pytest.mark.parametrize("sites", ["post", [""], [None], {"": POST}, {"post": 7}, 7])
def test_sites_that_cannot_be_read_hold_the_article_back(sites):
    with pytest.raises(BadEvent, match="sites: "):
        decode(
            "article-published",
            json.dumps({"article_id": 1, "title": "T", "Sites": sites}).encode(),
        )


def test_a_table_gives_sites_as_a_list_or_an_object(tmp_path):
    (file := tmp_path / "articles.csv").write_text(
        f'article_id,title,sites\n1,A,Post|herald\n2,B,"{{""post"": ""{POST}""}}"\n3,C,\n'
    )
    found = [article.sites for article in read_articles(file)]
    assert found == [{"post": None, "herald": None}, {"post": POST}, None]
