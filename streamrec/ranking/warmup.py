"""Compiles the kernels, or loads them from their cache, before any reader is kept waiting."""

import dataclasses

import numpy as np

from streamrec.catalog import edits
from streamrec.catalog.placements import Boost, Placement
from streamrec.events import Article, Click, Headline, Impression, Visit, Widget
from streamrec.events.preferences import read_preferences
from streamrec.nrms.model import Model, load_model
from streamrec.ranking.explanation import explain_article
from streamrec.ranking.in_memory import InMemoryService
from streamrec.readers.reader import Reader
from streamrec.settings import Settings
from streamrec.state.messages import Prefer


def warm_up(settings: Settings, model: Model) -> None:
    """Serve and learn from a few made-up visits, on state that is then thrown away."""
    service, now = InMemoryService(dataclasses.replace(settings, pool_size=9), model), 1e9
    for name in "abcdefgh":
        tested = [Headline("other", name * 2)] if name == "b" else None
        service.publish(Article(name, name, "news", headlines=tested), np.full(model.dim, 0.1), now)
    catalog, boosted = service.ranker.catalog, Placement(boosts=[Boost(section="news", factor=2)])
    for record in edits.set_placement(catalog, "top", boosted, now).records:
        catalog.apply(*record)
    service.send([Prefer("one", read_preferences({"mute": {"articles": ["h"]}}))], now)
    page = [Widget(mode="related", count=2), Widget("top", count=2), Widget(mode="latest")]
    for turn in "12":
        visits = [Visit(turn, "one", article_id="a", context={"a": "b"}), Visit(turn, "other")]
        visits.append(Visit(turn, article_id="a", widgets=page, reports_impressions=True))
        seen = Impression(f"{turn}:0", list("abcdefgh"))
        service.send([*visits, seen, Click("b", "one", turn), Click("c", turn)], now)
        service.learn(now)
    explain_article(service.ranker.indexer, "a", Reader(), now)


def main() -> None:
    warm_up(Settings(), load_model(None))


if __name__ == "__main__":
    main()
