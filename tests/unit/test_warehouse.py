"""The Parquet tables, as DuckDB reads them."""

import duckdb
import pytest

from streamrec.evaluation import warehouse
from streamrec.events import Click, Conversion, Headline, Impression
from streamrec.state.outcomes import Erased
from tests.support.desk import Desk


@pytest.fixture
def desk():
    desk = Desk()
    desk.publish("a", "Ferry strike ends", section="local", headlines=[Headline("b", "Boats sail")])
    desk.publish("b", "Rates rise")
    desk.place("top", variants=[{"name": "all", "share": 1}], site="post")
    for user_id in ("ana", "ben", "cy", None):
        answer = desk.visit(user_id, placement="top", reports_impressions=user_id == "ben")
        desk.send(Conversion(f"order-{user_id}", user_id or "stranger", article_id="a"))
        for ms in (None, 4000, 9000):
            desk.send(Click("a", user_id, answer.visit_id, dwell_ms=ms))
        desk.send(Impression(answer.visit_id, ["a"], user_id))
        desk.headlines = getattr(desk, "headlines", {}) | {
            user_id: max(i.headline or "" for i in answer.items)
        }
    desk.visit("ana", learn=False)
    return desk


def written(desk, folder, outcomes, erased=()):
    state = desk.ranker.catalog, desk.ranker.snapshot.trials
    with warehouse.Warehouse(folder, *state, lambda user_id, _: user_id in erased) as tables:
        for outcome in outcomes:
            tables.add(outcome)
        tables.finish()
    database = duckdb.connect()
    for name in warehouse.TABLES:
        database.read_parquet(str(folder / f"{name}.parquet")).create_view(name)
    return lambda query: database.sql(query).fetchall()


def test_the_tables_join_and_have_placement_variant_site_and_headline(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(warehouse, "_PART", 2)
    ask = written(desk, tmp_path, desk.outcomes)
    assert [ask(f"SELECT count(*) FROM {name}")[0][0] for name in warehouse.TABLES] == [4, 7, 4, 4]
    rows = ask("""
        SELECT s.user_id, s.placement, s.variant, s.site, i.headline, i.title, c.dwell_ms
        FROM conversions v JOIN clicks c USING (slate_id, article_id)
        JOIN impressions i USING (slate_id, article_id)
        JOIN slates s USING (slate_id) ORDER BY 1""")
    titles = {"original": "Ferry strike ends", "b": "Boats sail"}
    assert rows == [
        (name, "top", "all", "post", desk.headlines[name], titles[desk.headlines[name]], 9000)
        for name in ("ana", "ben", "cy")
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(warehouse.FILES)


def test_a_reader_who_is_erased_before_or_during_the_export_is_in_no_table(desk, tmp_path):
    ask = written(desk, tmp_path, [*desk.outcomes, Erased("ben")], erased=["ana"])
    for name in warehouse.TABLES:
        assert {row[0] for row in ask(f"SELECT user_id FROM {name}")} - {None, "stranger"} == {"cy"}
