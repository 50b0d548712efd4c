import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from msgspec.structs import replace
from numpy.testing import assert_allclose

from streamrec.errors import UserError
from streamrec.nrms.hub import PINNED
from streamrec.nrms.model import DEFAULT_ENCODER, PAPER, Architecture, Model, load_model, save_model
from streamrec.nrms.network import Network
from streamrec.nrms.sentences import SentenceEncoder
from streamrec.nrms.titles import TitleEncoder
from streamrec.nrms.words import TokenStates, WordIds

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1"
SIZES = {"heads": 3, "head_dim": 2, "additive_dim": 5}
SMALL = {
    "pretrained": Architecture(word_dim=6, **SIZES),
    "paper": replace(PAPER, word_dim=7, vocabulary=tuple("abcdefgh"), **SIZES),
}
TITLES = ["Rovers win the cup final", "Striker scores twice in derby", "Bank raises rates", ""]


def model_of(network):
    return Model(network.settings, {k: v.numpy() for k, v in network.state_dict().items()})


@pytest.fixture(params=SMALL)
def network(request):
    """A small network with every weight away from its start."""
    torch.manual_seed(0)
    network = Network(SMALL[request.param]).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return network


@pytest.fixture(scope="module")
def untrained():
    return TitleEncoder(load_model(None), threads=1)


def random_titles(network, lengths):
    if network.table is None:
        return [torch.randn(length, 6) for length in lengths]
    return [torch.randint(9, (length,)) for length in lengths]


def softmax(values):
    return [math.exp(value) / sum(map(math.exp, values)) for value in values]


def block_by_loops(block, e):
    """The paper's equations, a word and a head at a time."""
    weights = {name: value.double().numpy() for name, value in block.state_dict().items()}
    per_head = [np.split(weights[f"{n}.weight"], block.heads) for n in ("query", "key", "value")]
    h = []
    for e_i in e:
        heads = []
        for query, key, V_k in zip(*per_head, strict=True):
            Q_k = query.T @ key / math.sqrt(len(key))
            a_i = softmax([e_i @ Q_k @ e_j for e_j in e])
            heads.append(V_k @ sum(a_ij * e_j for a_ij, e_j in zip(a_i, e, strict=True)))
        h.append(np.concatenate(heads) + (e_i if block.residual else 0))
    V, v, q = weights["additive.weight"], weights["additive.bias"], weights["q"]
    w = softmax([q @ np.tanh(V @ h_i + v) for h_i in h])
    return sum(w_i * h_i for w_i, h_i in zip(w, h, strict=True))


@torch.no_grad()
def test_scores_and_loss_agree_with_plain_loops(network):
    titles = random_titles(network, [4, 1, 9, 2, 5])
    histories, candidates = [[0, 1, 2], [3, -1, -1]], [[3, 4, 0], [2, 1, 4]]
    e = [(t if network.table is None else network.table(t)).double().numpy() for t in titles]
    r = [block_by_loops(network.news, words) for words in e]
    residual = network.settings.residual
    r = [vector / np.linalg.norm(vector) if residual else vector for vector in r]
    u = [block_by_loops(network.reader, [r[i] for i in row if i >= 0]) for row in histories]
    expected = np.array([[u[b] @ r[c] for c in row] for b, row in enumerate(candidates)])
    loss = np.mean([-math.log(softmax(row * (10 if residual else 1))[0]) for row in expected])

    scores = network(titles, torch.tensor(histories), torch.tensor(candidates))
    assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)
    assert network.loss(scores).item() == pytest.approx(loss, rel=1e-3, abs=1e-4)


def test_empty_history_and_unknown_words_give_finite_scores_and_gradients(network):
    titles = random_titles(network, [3, 1, 2])
    if network.table is not None:
        titles = WordIds(network.settings)(["a b", "", "no known word"])
    scores = network(titles, torch.tensor([[-1, -1], [1, 2]]), torch.tensor([[0, 1], [2, 0]]))
    network.loss(scores).backward()
    assert scores.isfinite().all() and not scores[0].any()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@torch.no_grad()
@pytest.mark.parametrize("at_start", [False, True])
def test_serving_readers_agree_with_the_network(network, at_start):
    network = Network(network.settings) if at_start else network
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 6)).astype(np.float32)
    rows = rng.integers(40, size=(600, 50), dtype=np.int32)
    rows[rng.random(rows.shape) < np.linspace(0, 1, 600)[:, None]] = -1  # from full to empty
    served = model_of(network).encode_readers(vectors, rows)
    expected = network.encode_readers(torch.tensor(vectors), torch.tensor(rows))
    assert served.dtype == np.float32 and not served[-1].any()
    assert_allclose(served, expected, atol=2e-4)


def test_the_article_scale_changes_no_reader(network):
    vectors = np.random.default_rng(0).normal(size=(3, 6)).astype(np.float32)
    plain, rows = model_of(network), np.array([[0, 1, 2]], np.int32)
    scaled = Model(replace(plain.settings, article_scale=0.4), plain.weights)
    expected = plain.encode_readers(vectors, rows)
    assert_allclose(scaled.encode_readers(0.4 * vectors, rows), expected, atol=1e-4)


@torch.no_grad()
def test_padding_and_neighbours_do_not_change_a_reader(network):
    r = torch.randn(50, 6)
    alone = torch.tensor([[4, 7, 9]])
    beside = torch.tensor([[-1] * 20 + [4, -1, 7, 9] + [-1] * 26, list(range(50))])
    expected = network.encode_readers(r, alone)[0]
    assert_allclose(network.encode_readers(r, beside)[0], expected, atol=1e-5)
    for rows in (alone, beside):
        served = model_of(network).encode_readers(r.numpy(), rows.int().numpy())
        assert_allclose(served[0], expected, atol=1e-5)


def test_serving_counts_the_newest_fifty_clicks():
    sport_then_politics = np.array([[0] * 50 + [1] * 10 + [-1]], np.int32)
    u = load_model(None).encode_readers(np.eye(2, 128, dtype=np.float32), sport_then_politics)
    assert_allclose(u[0, :2], [0.8, 0.2])


def test_a_row_past_the_vectors_raises_rather_than_reading_other_memory():
    with pytest.raises(IndexError):
        load_model(None).encode_readers(np.ones((2, 128), np.float32), np.array([[2]], np.int32))


def test_untrained_titles_are_mean_pooled_and_close_by_subject(untrained):
    r = untrained.encode(TITLES)
    means = np.array([states.mean(0).numpy() for states in TokenStates(load_model(None))(TITLES)])
    assert_allclose(r, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)
    assert r[0] @ r[1] > r[0] @ r[2] + 0.15


def test_a_title_has_one_vector_in_any_company(untrained):
    together = untrained.encode(["word " * 5000, TITLES[2], "cut emoji \ud83d", TITLES[2]])
    assert np.isfinite(together).all()
    assert_allclose(together[[1, 3]], untrained.encode([TITLES[2]])[[0, 0]], atol=1e-5)
    assert untrained.encode([]).shape == (0, 128)


def test_a_summary_tells_what_a_vague_title_is_about_and_others_keep_their_vectors(untrained):
    titles = ["A night to remember", "A night to remember", *TITLES[:3]]
    summaries = ["Rovers won the cup final with a late goal.", "The bank raised interest rates."]
    plain, r = untrained.encode(titles), untrained.encode(titles, [*summaries, None, "", " "])
    assert np.array_equal(r[2:], plain[2:])
    assert r[0] @ r[2] > r[1] @ r[2] + 0.15 and r[1] @ r[4] > r[0] @ r[4] + 0.15
    assert_allclose(np.linalg.norm(r, axis=1), 1, atol=1e-5)


def test_a_cached_encoder_loads_quietly_and_with_no_network(untrained, monkeypatch, capfd):
    calls = []
    monkeypatch.setattr("socket.getaddrinfo", lambda *args, **_: calls.append(args) or [])
    SentenceEncoder(DEFAULT_ENCODER, 48)
    assert not calls and capfd.readouterr() == ("", "")


def test_a_folder_copy_of_the_default_encoder_gives_the_same_vectors(untrained):
    config = try_to_load_from_cache(
        DEFAULT_ENCODER, "config.json", revision=PINNED[DEFAULT_ENCODER]
    )
    copy = TitleEncoder(load_model(None, str(Path(config).parent)))
    assert_allclose(copy.encode(TITLES), untrained.encode(TITLES), atol=1e-6)


def test_an_unusable_encoder_is_a_user_error(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(UserError, match="encoder"):
            TitleEncoder(load_model(None, str(folder)))


def test_an_encoder_other_than_the_one_trained_on_is_refused():
    with pytest.raises(UserError, match="not the encoder that this model was trained on"):
        TitleEncoder(Model(Architecture(), {"probe": np.ones(384, np.float32)}))


def test_untrained_model_is_the_same_everywhere_and_loads_without_torch():
    # Stored vectors and bandit sums are tagged with this id, so changing it discards them.
    code = (
        "import sys; from streamrec.nrms.model import load_model; "
        "print(load_model(None).id, {'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "47e1e764 set()\n"


def test_id_follows_weights_settings_and_encoder_and_survives_saving(network, tmp_path):
    model = model_of(network)
    save_model(model, tmp_path, {"note": "not part of the id"})
    assert load_model(tmp_path).id == load_model(tmp_path, "/moved/encoder").id == model.id
    others = [
        Model(model.settings, {**model.weights, "news.q": model.weights["news.q"] + 1e-3}),
        Model(replace(model.settings, title_length=9), model.weights),
        load_model(None),
        load_model(None, "another/encoder"),
    ]
    assert len({model.id, *(other.id for other in others)}) == 5


def test_format_version_1_loads_and_gives_its_pinned_scores():
    model = load_model(FIXTURE)
    r = TitleEncoder(model).encode(
        ["Striker scores in derby", "Keeper saves cup", "Bank cuts rates"]
    )
    u = model.encode_readers(r, np.array([[0] + [-1] * 49], np.int32))
    assert model.id == "426fa9e7"
    assert_allclose(r @ u[0], [-0.13015, -0.21535, 0.42708], atol=1e-4)


def edit(folder, change):
    description = json.loads((folder / "model.json").read_text())
    change(description)
    (folder / "model.json").write_text(json.dumps(description))


def overwrite(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda f: edit(f, lambda d: d.update(format_version=3, settings=0)), "Upgrade"),
        (lambda f: edit(f, lambda d: d["settings"].update(heads=1)), "damaged"),
        (lambda f: overwrite(f / "model.json", lambda b: b[:50]), "damaged"),
        (lambda f: overwrite(f / "weights.safetensors", lambda b: b[:-9]), "damaged"),
        (lambda f: overwrite(f / "weights.safetensors", lambda b: b[:-4] + b"\1\2\3\4"), "damaged"),
        (lambda f: (f / "weights.safetensors").unlink(), "damaged"),
        (shutil.rmtree, "not a model folder"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(tmp_path, harm, message):
    folder = shutil.copytree(FIXTURE, tmp_path / "model")
    harm(folder)
    with pytest.raises(UserError, match=message):
        load_model(folder)
