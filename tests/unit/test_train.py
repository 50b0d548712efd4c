import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

from streamrec.cli import build_command
from streamrec.datasets.logs import LoggedVisit, read_logs
from streamrec.datasets.records import Reading
from streamrec.errors import UserError
from streamrec.evaluation.comparison import training_period
from streamrec.evaluation.texts import FrozenNrms, encode_titles, needed_titles
from streamrec.nrms.cache import WordCache
from streamrec.nrms.examples import Examples
from streamrec.nrms.model import load_model
from streamrec.nrms.network import Network
from streamrec.nrms.sequences import Sequences
from streamrec.nrms.titles import TitleEncoder
from streamrec.nrms.validation import Validated, gain_over
from streamrec.nrms.vocabulary import read_glove
from streamrec.nrms.words import TokenStates, WordIds

pytestmark = pytest.mark.slow

SUBJECTS = [
    ["striker", "keeper", "derby", "cup", "scores", "saves"],
    ["bank", "rates", "shares", "profit", "cuts", "market"],
    ["storm", "flood", "snow", "wind", "warning", "coast"],
]
WORDS = [word for subject in SUBJECTS for word in subject]


def write_log(folder):
    """120 visits, a minute apart. Readers of each subject click the *next* subject, which only
    training can find out."""
    rng = random.Random(0)
    news = [f"N{n}\t\t\t{' '.join(rng.sample(SUBJECTS[n % 3], 3))}\n" for n in range(30)]
    rows = []
    for n in range(120):
        own, liked, other = (rng.sample(range((n + k) % 3, 30, 3), 4) for k in range(3))
        history = " ".join(f"N{article}" for article in own[1:])
        shown = f"N{other[0]}-0 N{liked[0]}-1 N{other[1]}-0"
        rows.append(f"{n}\tU{n}\t2026-03-02T{n // 60:02}:{n % 60:02}:00Z\t{history}\t{shown}\n")
    (folder / "news.tsv").write_text("".join(news))
    (folder / "behaviors.tsv").write_text("".join(rows))
    return folder


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    torch.set_num_threads(1)
    return write_log(tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A folder with a one-layer, randomly initialised transformer."""
    folder = tmp_path_factory.mktemp("encoder")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    sizes = {"hidden_size": 144, "num_hidden_layers": 1, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(tokens), **sizes)
    network = transformers.BertModel(config)
    # As in a trained encoder, words must outweigh positions and markers, or all titles look alike.
    network.embeddings.word_embeddings.weight.data[5:] *= 50
    network.save_pretrained(folder)
    return folder


@pytest.fixture
def train(log, tmp_path, capsys):
    def run(*flags, out="model", folder=log):
        arguments = [folder, "--out", tmp_path / out, "--json", "--batch-size", 16, *flags]
        build_command().main(["train", *map(str, arguments)], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    return run


def spread(model_folder, log_folder):
    """The deviation within a validation visit of the similarity that the bandit is given."""
    model, log = load_model(model_folder), read_logs([log_folder])
    vectors = encode_titles(needed_titles(log, 50), model)
    deviations = []
    for visit in log.visits[96:]:
        read = np.array([vectors[name] for name in visit.history])
        u = model.encode_readers(read, np.array([[0, 1, 2]], np.int32))
        deviations.append(FrozenNrms(model, vectors).score(visit).std() / np.linalg.norm(u))
    return np.mean(deviations)


@pytest.mark.parametrize("preset", ["pretrained", "paper"])
def test_training_learns_and_serves_its_scores_at_the_spread_of_the_priors(
    train, log, encoder, tmp_path, preset
):
    flags = ["--preset", "paper"] if preset == "paper" else ["--encoder", encoder]
    result = train(*flags, "--epochs", 4, "--learning-rate", 0.003)
    assert result["validation_auc_by_epoch"][0] < 0.7 < 0.9 < result["validation_auc"]

    model = load_model(tmp_path / "model")
    titles = ["cup derby keeper", "bank cuts rates", "snow wind warning", "flood coast storm"]
    r = TitleEncoder(model).encode(titles)
    served = r[1:] @ model.encode_readers(r, np.array([[0] + [-1] * 49], np.int32))[0]
    words = WordIds(model.settings) if preset == "paper" else TokenStates(model)
    with torch.no_grad():
        trained = Network.of(model)(words(titles), torch.tensor([[0]]), torch.tensor([[1, 2, 3]]))
    scale = model.settings.article_scale * model.settings.reader_scale
    assert model.id == result["model"]
    assert_allclose(served, trained[0] * scale, atol=1e-4)
    assert served.argmax() == 0

    train(*flags, "--epochs", 0, out="start")
    expected = 0.11 if preset == "paper" else spread(tmp_path / "start", log)
    assert spread(tmp_path / "model", log) == pytest.approx(expected, rel=0.01)


def test_the_split_is_by_time_and_until_is_exclusive(train):
    result = train("--preset", "paper", "--epochs", 0, "--until", "2026-03-02 01:40")
    assert (result["training_visits"], result["validation_visits"]) == (80, 20)
    assert result["validation_from"] == "2026-03-02T01:20:00Z"
    assert result["last_visit"] == "2026-03-02T01:39:00Z"


def test_training_that_only_harms_stops_early_and_keeps_epoch_0(train, encoder, tmp_path):
    folder = write_log(tmp_path)
    rows = (folder / "behaviors.tsv").read_text().splitlines()
    for n in range(96, 120):  # the validation visits click the other subject instead
        rows[n] = rows[n].replace("-1 ", "-0 ").replace("-0 ", "-1 ", 1)
    (folder / "behaviors.tsv").write_text("\n".join(rows))
    result = train("--encoder", encoder, "--learning-rate", 0.01, folder=folder)
    assert (result["epochs"], result["best_epoch"]) == (2, 0)
    assert not load_model(tmp_path / "model").weights["reader.value.weight"].any()


def test_learning_only_what_is_popular_is_no_gain_and_the_start_is_kept(tmp_path, capsys):
    write_log(tmp_path)
    rows = (
        f"{n}\tU{n}\t2026-03-02T09:{n:02}:00Z\tN{3 + n % 27}\tN0-1 N1-0 N2-0\n" for n in range(60)
    )
    (tmp_path / "behaviors.tsv").write_text("".join(rows))
    out = tmp_path / "model"
    flags = ["--out", str(out), "--learning-rate", "0.01", "--batch-size", "8", "--json"]
    build_command().main(["train", str(tmp_path), *flags], standalone_mode=False)
    printed = capsys.readouterr()
    aucs = json.loads(printed.out)["validation_auc_by_epoch"]
    assert aucs[0] < 0.7 and aucs[-1] == 1
    assert "Kept the untrained network" in printed.err and "counting recent clicks" in printed.err
    kept, default = (TitleEncoder(load_model(folder)).encode(WORDS) for folder in (out, None))
    assert_allclose(kept, default, atol=1e-6)
    assert training_period(out) == training_period(None)


def test_a_gain_that_may_be_luck_is_kept_only_on_request(train, tmp_path):
    path = write_log(tmp_path) / "behaviors.tsv"
    path.write_text(re.sub(r"U\d+", "one-reader", path.read_text()))
    flags = ["--preset", "paper", "--epochs", 2, "--learning-rate", 0.003]
    careful = train(*flags, folder=tmp_path)
    forced = train(*flags, "--resume", "--no-require-gain", folder=tmp_path)
    assert 0 < careful["gain"] < careful["gain_margin"]
    assert careful["best_epoch"] == 0 < forced["best_epoch"]


def test_a_gain_from_one_busy_reader_is_not_clear():
    before, after = np.full(100, 0.5), np.repeat([1.0, 0.5], [20, 80])
    scores = [Validated(aucs, aucs, 0.1, 1.0) for aucs in (before, after)]
    gain = gain_over(*scores, [None] * 100)
    assert (gain.mean, gain.margin) == pytest.approx((0.1, 1.96 * 0.2 / 99**0.5))
    assert gain_over(*scores, ["busy"] * 20 + [None] * 80).low < 0


def test_a_run_interrupted_within_an_epoch_resumes_to_the_same_model(train, monkeypatch):
    flags = ["--preset", "paper", "--epochs", 2, "--no-require-gain"]
    straight = train(*flags, out="straight")
    loss, steps = Network.loss, []

    def counted(self, *batch):
        steps.append(1)
        if len(steps) == 9:  # the third step of the second epoch
            raise InterruptedError
        return loss(self, *batch)

    monkeypatch.setattr(Network, "loss", counted)
    monkeypatch.setattr("streamrec.nrms.trainer._SAVE_EVERY", 0)
    with pytest.raises(InterruptedError):
        train(*flags)
    resumed = train(*flags, "--resume")
    assert resumed["model"] == straight["model"]
    assert resumed["validation_auc_by_epoch"] == straight["validation_auc_by_epoch"]
    assert len(steps) == 2 * 6 + 1 + 2 * straight["best_epoch"]  # only the broken step repeats

    assert train(*flags, "--resume", "--no-final-pass")["model"] != straight["model"]
    with pytest.raises(UserError, match="different seed"):
        train(*flags, "--resume", "--seed", 1)


def test_the_seed_changes_the_model_and_the_cache_bound_does_not(train, encoder, tmp_path):
    weights = []
    for flags in [[], ["--cache-mb", 0], ["--seed", 1]]:
        train("--encoder", encoder, "--epochs", 1, "--no-require-gain", *flags)
        weights.append(load_model(tmp_path / "model").weights["news.value.weight"])
    assert_allclose(weights[0], weights[1], atol=1e-5)
    assert not np.allclose(weights[0], weights[2], atol=1e-5)


def test_glove_fills_the_word_table(train, tmp_path):
    glove = tmp_path / "glove.txt"
    glove.write_text("3 2\nunused 9 9\nBank 0.5 -1\nbank 7 7\n")
    train("--preset", "paper", "--glove", glove, "--epochs", 0)
    model = load_model(tmp_path / "model")
    row = 1 + model.settings.vocabulary.index("bank")
    assert model.weights["table.weight"][row].tolist() == [0.5, -1]

    glove.write_text("cup 1 2\nbank 1\n")
    with pytest.raises(UserError, match="line 2: expected a word and 2 numbers"):
        read_glove(glove, WORDS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--until", "2020-01-01"], "the log runs from 2026-03-02T00:00:00Z"),
        (["--until", "2026-03-02 00:01"], "too few usable visits"),
        (["--until", "yesterday"], "--until"),
        (["--validation", 20], "between 0 and 1"),
        (["--device", "gpu"], "try cpu, cuda or auto"),
        (["--timezone", "Mars"], "--timezone"),
        (["--glove", __file__], "--preset paper"),
        (["--resume"], "to resume from"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(train, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        train(*flags)
    assert not (tmp_path / "model").exists()


def test_a_batch_holds_each_title_once_the_newest_history_and_its_own_negatives():
    titles = {name: name.upper() for name in ["sport", "politics", "page", "a", "b", "c", "d"]}
    history = ("sport",) * 50 + ("politics",) * 9 + ("untitled",)
    visits = [
        LoggedVisit("1", "u", 0, history, ("a", "b", "c"), ("b",), "page"),
        LoggedVisit("2", "u", 0, ("a",), ("c", "d"), ("c",)),
        LoggedVisit("no history", "u", 0, (), ("a", "b"), ("a",)),
        LoggedVisit("no click", "u", 0, ("a",), ("a", "b"), ()),
    ]
    lifts = [np.array([1, 2, 1]), np.array([3, 4]), np.zeros(2), np.zeros(2)]
    examples = Examples(visits, lifts, titles, 50)
    batch = examples.batch(np.arange(len(examples)), 4, np.random.default_rng(0))
    names = np.array(batch.titles)
    assert sorted(batch.titles) == sorted(titles.values())
    assert names[batch.histories[0]].tolist() == ["SPORT"] * 40 + ["POLITICS"] * 9 + ["PAGE"]
    assert names[batch.candidates[:, 0]].tolist() == ["B", "C"]
    assert batch.lifts.tolist() == [[2, 1, 1, 1, 1], [3, 4, 4, 4, 4]]
    assert [sorted(row) for row in names[batch.candidates[:, 1:]]] == [list("AACC"), list("DDDD")]


def test_the_cache_stays_within_its_bound_and_recomputes_the_rest():
    asked = []

    def words(titles):
        asked.append(titles)
        return [torch.full((1000,), ord(title), dtype=torch.float32) for title in titles]

    cache = WordCache(words, limit=10_000)
    for _ in range(2):
        assert [chr(int(states[0])) for states in cache(list("abac"))] == list("abac")
    assert asked == [["a", "b", "c"], ["c"]]


def test_help_loads_neither_torch_nor_numpy():
    code = "import sys, streamrec.cli.train; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def write_views(path, titled=True):
    """Each of 90 readers reads a subject, then the next, then the one after."""
    rng = random.Random(0)
    titles = [" ".join(rng.sample(SUBJECTS[n % 3], 3)) for n in range(60)]
    rows = ["user_id;article_id;timestamp" + ";Title" * titled]
    for n in range(90):
        for k in range(2):
            read = rng.randrange((n + k) % 3, 60, 3)
            time = f"2026-03-02 {n // 60:02}:{n % 60:02}:{k:02}"
            rows.append(f"U{n};N{read};{time}" + f";{titles[read]}" * titled)
    path.write_text("\n".join(rows))
    table = "".join(f"N{n},{title}\n" for n, title in enumerate(titles))
    path.with_name("articles.csv").write_text(f"article_id,title\n{table}")
    return path


def test_page_views_train_a_model_with_titles_from_either_file(train, encoder, tmp_path):
    flags = ["--encoder", encoder, "--epochs", 6, "--patience", 6, "--learning-rate", 0.01]
    result = train(*flags, folder=write_views(tmp_path / "views.csv"))
    assert (result["training_visits"], result["training_reads"]) == (0, 72)
    assert result["validation_auc_by_epoch"][0] < 0.6 < 0.75 < result["validation_auc"]

    bare = write_views(tmp_path / "bare.csv", titled=False)
    with pytest.raises(UserError, match="a `title` column, or add --articles"):
        train(*flags, folder=bare)
    listed = train(*flags, "--articles", tmp_path / "articles.csv", folder=bare, out="listed")
    assert listed["model"] == result["model"]
    with pytest.raises(UserError, match="paper preset learns from visits alone"):
        train("--preset", "paper", folder=tmp_path / "views.csv")


def test_a_read_is_predicted_from_earlier_ones_against_other_readers_and_none_after_the_end():
    titles = {name: name for name in "abcdwxyz"}
    readings = [
        Reading("u", tuple("abacd"), (1, 2, 3, 4, 9)),
        Reading("v", tuple("w?x"), (1, 2, 3)),
    ]
    sequences, rng = Sequences(readings, titles, end=9), np.random.default_rng(0)
    [runs] = sequences.steps(64, rng)
    batch = sequences.batch(runs, 4, rng)
    names = np.array([*batch.titles, ""])
    cases = zip(names[batch.histories], names[batch.candidates], batch.lifts, strict=True)
    found = {("".join(h), c[0], "".join(sorted({*c[1:][w[1:] == 0]}))) for h, c, w in cases}
    assert found == {("a", "b", "x"), ("ab", "c", "x"), ("w", "x", "bc")}


def test_retrain_writes_a_model_only_on_a_gain_over_the_present_one(
    encoder, tmp_path, monkeypatch, capsys
):
    def export(_, out, *period):
        out.mkdir()
        rows = (write_log(out) / "behaviors.tsv").read_text()
        rows = re.sub(r"\tN\d+ N\d+ ", "\t", rows)  # one read each, so they teach nothing
        days = (
            rows.replace("03-02", f"03-{2 + n:02}").replace("\tU", f"\tU{n}-")
            for n in range(logged)
        )
        (out / "behaviors.tsv").write_text("".join(days))
        return {"out": str(out)}

    def retrain():
        flags = ["--bootstrap-servers", "unused:1", "--out", models, "--encoder", encoder, "--json"]
        build_command().main(["retrain", *map(str, flags)], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    monkeypatch.setattr("streamrec.cli.export.read_deployment", export)
    models, logged = tmp_path / "models", 8
    first = retrain()
    assert first["written"] and load_model(models / "current").id == first["model"]
    again = retrain()
    assert not again["written"] and "0 later ones" in again["cause"]
    logged = 9
    level = retrain()
    assert (level["written"], level["model"], level["validation_visits"]) == (
        False,
        first["model"],
        120,
    )
    assert {path.name for path in models.iterdir()} == {"current", first["model"]}
