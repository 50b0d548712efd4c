import copy

from streamrec.datasets.export import Exporter, write_mind
from streamrec.datasets.logs import read_logs
from streamrec.datasets.records import Reading
from streamrec.events import Click, Impression, Visit
from streamrec.state.messages import Erase
from streamrec.state.outcomes import Erased
from tests.support.desk import START, Desk, ids


def export(desk, outcomes=None, stored=None, **options):
    exporter = Exporter(stored or desk.readers, **options)
    for outcome in desk.outcomes if outcomes is None else outcomes:
        exporter.add(outcome)
    return exporter.visits()


def read(desk, user_id, article_id):
    desk.wait(1)
    desk.send(Click(article_id, user_id))
    desk.wait(1)


def test_a_row_s_history_holds_its_past_and_none_of_its_future():
    desk = Desk(8)
    read(desk, "ann", "a0")
    first = desk.visit("ann", count=2, exclude=["a1", "a2"])
    desk.click(first, 2)  # in the visit's own millisecond
    read(desk, "ann", "a1")
    desk.visit("ann", article_id="a2")
    read(desk, "ann", "a0")
    desk.visit("ann")
    rows, clicked = export(desk), ids(first)[1]
    assert (rows[0].candidates, rows[0].clicked) == (tuple(ids(first)), (clicked,))
    assert [row.history for row in rows] == [
        ("a0",),
        ("a0", clicked, "a1", "a2"),
        (clicked, "a1", "a2", "a0"),
    ]


def test_a_click_that_overtook_its_visit_is_a_label_and_not_history():
    desk = Desk(3)
    desk.send(Click("a1", "ann", "v"))
    desk.wait(1)
    desk.send(Visit("v", "ann"))
    [row] = export(desk)
    assert (row.history, row.clicked) == ((), ("a1",))


def test_a_later_read_that_was_logged_first_is_not_history():
    desk = Desk(3)
    read(desk, "ann", "a1")
    desk.send(Visit("v", "ann"), arrival=START)
    assert export(desk)[0].history == ()


def test_the_stored_history_supplies_only_reads_older_than_the_log():
    desk = Desk(6)
    read(desk, "ann", "a0")
    read(desk, "ann", "a1")
    desk.outcomes.clear()
    desk.visit("ann")
    read(desk, "ann", "a2")
    desk.visit("ann")
    assert [row.history for row in export(desk)] == [("a0", "a1"), ("a0", "a1", "a2")]
    assert [row.history for row in export(desk, since=desk.now)] == [("a0", "a1", "a2")]


def test_an_erased_reader_is_left_out_however_the_erasure_is_known():
    desk = Desk(4)
    read(desk, "ann", "a0")
    desk.click(desk.visit("ann"))
    desk.visit("bob")
    assert [row.user_id for row in export(desk, leaving=["ann"])] == ["bob"]
    before = copy.deepcopy(desk.readers)
    desk.send(Erase("ann"))
    desk.wait(1)
    desk.visit("ann")
    unlogged = [outcome for outcome in desk.outcomes if not isinstance(outcome, Erased)]
    for rows in (export(desk, stored=before), export(desk, unlogged)):
        assert [(row.user_id, row.history) for row in rows] == [("bob", ()), ("ann", ())]
        assert rows[1].time == desk.now


def test_only_slots_that_the_policy_chose_and_the_reader_saw_are_exported():
    desk = Desk(5, learn_from="impressions")
    desk.pin("a0", 1)
    answer = desk.visit("ann", count=4)
    desk.visit("bob")
    desk.send(Visit("stale", "cy"), arrival=desk.now - 100)
    desk.send(
        Impression("stale", ["a1"], "cy"), Impression(answer.visit_id, ids(answer)[:2], "ann")
    )
    desk.click(answer, 1)
    desk.click(answer, 4)
    [row] = export(desk)
    assert (row.candidates, row.clicked) == (tuple(ids(answer)[1::2]), (ids(answer)[3],))


def test_awkward_ids_and_titles_survive_the_files(tmp_path):
    desk = Desk()
    titles = {
        "a b-1": "Tab\there,\r\nand a\u2028break",
        "100%20/é": '"Yes" or "no"',
        "x\ty": '"Hi"',
    }
    for article_id, title in titles.items():
        desk.publish(article_id, title, section="home\tnews")
    read(desk, "ann\n1", "gone")
    desk.click(desk.visit("ann\n1"))
    desk.wait(0.25)
    desk.send(Visit("v\t2"))
    rows = export(desk)
    assert write_mind(tmp_path, rows, desk.ranker.catalog) == (3, 1)
    log = read_logs([tmp_path])
    assert log.visits == rows and rows[1].user_id is None
    expected = titles | {"a b-1": "Tab here, and a break", "gone": None}
    assert {name: article.title for name, article in log.articles.items()} == expected
    assert log.articles["x\ty"].section == "home news"
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "behaviors.tsv",
        "news.tsv",
        "reads.parquet",
    ]


def test_every_read_of_the_period_is_exported_but_an_erased_readers(tmp_path):
    desk = Desk(4)
    for user_id, article_id in [("ann", "a0"), ("bob", "a0"), ("ann", "a2"), ("ann", "a1")]:
        read(desk, user_id, article_id)
    desk.send(Erase("bob"))
    exporter = Exporter(desk.readers, since=START + 2)
    for outcome in desk.outcomes:
        exporter.add(outcome)
    write_mind(tmp_path, [], desk.ranker.catalog, exporter.readings())
    log = read_logs([tmp_path])
    assert log.readings == [Reading("ann", ("a2", "a1"), (START + 5, START + 7))]
    assert log.articles["a2"].title == "a2"
