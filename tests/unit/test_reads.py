"""Read counts, and the network that learns from what readers choose."""

import numpy as np
import pytest

from streamrec.bandit import features, network, reads
from streamrec.bandit.reads import ReadCounts
from streamrec.events import Click, Visit, Widget
from streamrec.ranking.intake import owner_of
from streamrec.ranking.rank import score_candidates
from streamrec.readers.reader import MAX_RECENT, Reader
from streamrec.state.outcomes import Read
from tests.support.desk import MODEL, START, Desk


def counted(desk, *article_ids):
    counts, _ = desk.ranker.snapshot.reads.reads(list(article_ids), desk.now)
    return counts[reads.LAST_3H].tolist()


def test_a_readers_read_counts_once_however_it_is_reported_and_across_a_restart():
    desk = Desk(3)
    reports = [Click("a0", "u"), Visit("page", "u", article_id="a0"), Click("a0", "u", "home")]
    desk.send(Visit("home", "u"), *reports)
    desk.restore()
    desk.send(*reports, Visit("reload", "u", article_id="a0"), Click("a0", "w"))
    assert counted(desk, "a0", "a1") == [2, 0]


@pytest.mark.parametrize("candidates, delay", [(["a0"], 0), (["a1"], 0), (["a0"], 1801)])
def test_an_anonymous_click_sent_again_is_one_read_even_if_it_earned_nothing(candidates, delay):
    desk = Desk(3)
    desk.send(Visit("v", candidates=candidates))
    desk.now += delay
    desk.send(*[Click("a0", None, "v")] * 5)
    assert counted(desk, "a0") == [1]


def test_a_page_of_widgets_is_one_read_and_a_preview_is_none():
    desk = Desk(5)
    desk.send(Visit("v", article_id="a0", widgets=[Widget(count=1)] * 3))
    desk.send(Visit("w", "u", article_id="a1", learn=False))
    assert counted(desk, "a0", "a1") == [1, 0]


def test_flushing_ones_history_does_not_count_an_article_again():
    desk = Desk(1)
    for turn in range(3):
        desk.send(Click("a0", "bot"), *(Click(f"x{turn}-{n}", "bot") for n in range(200)))
    assert counted(desk, "a0") == [1] and desk.shared.reads == MAX_RECENT


def test_the_bandits_state_names_no_reader():
    desk = Desk(5)
    for article_id in ("a0", "a1", "a2"):
        desk.click(desk.visit("secret-name", article_id=article_id, context={"device": "phone"}))
    stored = b"".join(key + value for key, value in desk.topics["bandit-state"].items())
    assert b"a2" in stored and b"secret-name" not in stored


def test_counts_halve_and_do_not_depend_on_the_order_of_reads():
    seen = [Read(None, "a", START + 60 * n, True, ["b"], True, ["k=v"]) for n in range(5)]
    forward, backward, now = ReadCounts(), ReadCounts(), START + 600
    forward.add(seen)
    backward.add(seen[::-1])
    for kind, table in forward.tables.items():
        assert backward.tables[kind].values == pytest.approx(table.values)
    for life, seconds in enumerate(reads.HALF_LIVES):
        before, after = (forward.reads(["a"], time)[0][life] for time in (now, now + seconds))
        assert after == pytest.approx(before / 2)


@pytest.mark.slow
def test_counts_are_bounded_and_keep_what_is_read_most(monkeypatch):
    monkeypatch.setattr(reads, "MOST_ARTICLES", 100)
    desk = Desk(3)
    for turn in range(8):
        desk.now += 1
        for n in range(40):
            follower = "a1" if n % 4 == 0 else f"rare{turn}-{n}"
            desk.send(*(Click(name, f"u{turn}-{n}") for name in ("a0", follower)))
    desk.restore()
    assert all(len(table.row_of) <= 100 for table in desk.learner.reads.tables.values())
    assert sum(key[:1] != b"l" for key in desk.topics["bandit-state"]) <= 4 * 100 + 2
    index, on_a0 = desk.ranker.indexer.index(desk.now), Reader(history=b"\xffa0\xff")
    _, scores = score_candidates(index, on_a0, ["a1", "a2"], True, desk.now)
    often, never = scores.z[:, features.NAMES.index("read_next")]
    assert often > never == 0
    desk.now += 30 * 86400
    desk.send(Click("new", "u"))
    assert {key[2:] for key in desk.topics["bandit-state"] if key[:1] == b"r"} == {b"", b"new"}


def test_reads_from_elsewhere_lead_most_read_and_rise_in_personal_slates():
    desk = Desk(40)
    last = desk.slate(count=40, learn=False)[-1]
    desk.send(*(Click(last, f"u{n}") for n in range(200)))
    assert desk.slate(mode="most-read")[0] == last and last in desk.slate("new", count=3)


def test_a_slate_follows_what_is_read_next_and_what_is_read_in_its_context():
    desk, north, south = Desk(), {"region": "north"}, {"region": "south"}
    for name in ("p", "q", "after-p", "after-q"):
        desk.publish(name, vector=np.eye(MODEL.dim)[len(desk.ranker.catalog.entries)])
    for n in range(60):
        for page, context in (("p", north), ("q", south)):
            reader = f"{page}{n}"
            visit = Visit("v", reader, article_id=page, context=context, candidates=[])
            desk.send(visit, Click(f"after-{page}", reader))

    def first(**fields):
        return desk.slate(candidates=["after-p", "after-q"], learn=False, **fields)[0]

    assert (first(article_id="p"), first(article_id="q")) == ("after-p", "after-q")
    assert (first(context=north), first(context=south)) == ("after-p", "after-q")


def test_an_anonymous_widgets_click_goes_to_the_partition_of_its_page():
    for page in ("v", "web:7", "a:b", ":3"):
        clicks = [Click("a", None, f"{page}:{index}") for index in range(20)]
        assert {owner_of(click) for click in clicks} == {owner_of(Visit(page))}


def test_the_network_starts_with_no_opinion():
    z = np.random.default_rng(0).normal(size=(5, network.SHAPE[0] - 1)).astype(np.float32)
    assert not network.linearised(network.new_network()[network.AVERAGE], z, 0)[0].any()


@pytest.mark.slow
def test_the_networks_gradient_is_torchs():
    import torch

    rng = np.random.default_rng(0)
    shapes = network.SHAPE, (7, network.SHAPE[0] - 1), 7
    weights, z, offsets = (rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)
    tensor = torch.tensor(weights, requires_grad=True)
    layer = torch.tensor(z) @ tensor[:-1]
    linear = torch.tensor(offsets) + layer[:, -1]
    whole = linear + layer[:, :-1].relu() @ tensor[-1, :-1]
    (-whole.log_softmax(0)[0]).backward()
    assert network.gradient(weights, z, offsets) == pytest.approx(tensor.grad.numpy(), abs=1e-4)


def test_the_network_learns_a_rule_that_no_linear_score_can():
    rng, state = np.random.default_rng(0), network.new_network()
    z = np.zeros((4000, 2, network.SHAPE[0] - 1), np.float32)
    z[:, :, :2] = rng.choice([-1, 1], (4000, 2, 1)) * np.array([[1, 1], [1, -1]])  # signs agree
    rows, ends = z.reshape(8000, -1), np.arange(2, 8001, 2)
    network.train(state, 0, rows, np.zeros(8000, np.float32), ends)
    chosen, passed_over = network.linearised(state[network.AVERAGE], rows, 0)[0].reshape(-1, 2).T
    assert chosen.min() > passed_over.max()


def test_a_restore_gives_the_same_weights_and_counts_and_training_goes_on_the_same():
    def run(restore_at):
        desk = Desk(12)
        for n in range(40):
            if n == restore_at:
                desk.restore()
            desk.now += 30
            answer = desk.visit(f"u{n % 9}", count=4, context={"device": str(n % 2)})
            desk.click(answer, 1 + n % 3)
            desk.send(Click(f"a{n % 12}", f"w{n % 7}"))
        assert (desk.ranker.snapshot.network == desk.learner.network).all()
        stored = desk.topics["bandit-state"]
        return desk.learner.network, {k: stored[k] for k in stored if k[:1] in b"rntx"}

    (weights, counts), (restored_weights, restored_counts) = run(None), run(20)
    assert weights[network.AVERAGE, :-1, -1].any()
    assert restored_weights == pytest.approx(weights, abs=1e-6) and restored_counts == counts
