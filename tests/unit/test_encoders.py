import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from numpy.testing import assert_allclose

from streamrec.catalog.catalog import Catalog, revision_record, text_hash, vector_record
from streamrec.catalog.revisions import Revision
from streamrec.errors import UserError
from streamrec.events import Article
from streamrec.nrms import hub, projection
from streamrec.nrms.model import DEFAULT_ENCODER, load_model
from streamrec.nrms.sentences import SentenceEncoder
from streamrec.nrms.titles import TitleEncoder
from streamrec.nrms.words import split_words
from streamrec.service.encoder import StoredSamples
from streamrec.simulator.headlines import TOPICS, headlines_about

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEADLINES = json.loads((Path(__file__).parents[1] / "fixtures" / "headlines.json").read_text())
TITLES = ["Stocks slide", "Heavy snow expected across the north on Friday"]
WIDTH = 24
WEIGHT = torch.linspace(-1, 1, 10 * WIDTH).reshape(10, WIDTH).sin()


def save_transformer(folder, seed=0):
    words = sorted({word for title in HEADLINES for word in split_words(title)} | {"query"})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(tokens), hidden_size=WIDTH, initializer_range=0.3, **sizes
    )
    torch.manual_seed(seed)
    transformers.BertModel(config).save_pretrained(folder)


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def declare(folder, pooling=None, layers=(), **config):
    """Add the files that sentence-transformers saves beside a transformer."""
    kinds = ["Transformer", "Pooling", *layers]
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    write(folder / "modules.json", modules)
    write(folder / "1_Pooling" / "config.json", pooling or {"pooling_mode": "mean"})
    write(folder / "config_sentence_transformers.json", config)
    for module in modules:
        if module["type"].endswith("Dense"):
            place = folder / module["path"]
            write(
                place / "config.json", {"activation_function": "torch.nn.modules.activation.Tanh"}
            )
            weights = {"linear.weight": WEIGHT, "linear.bias": WEIGHT[:, 0].clone()}
            safetensors.torch.save_file(weights, place / "model.safetensors")
    return str(folder)


@pytest.fixture
def folder(tmp_path):
    save_transformer(tmp_path)
    return tmp_path


def dense(vector):
    return (WEIGHT @ vector + WEIGHT[:, 0]).tanh()


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


QUERY = {"prompts": {"query": "query: ", "document": "watch: "}, "default_prompt_name": "query"}
NO_PROMPT = {"pooling_mode": "mean", "include_prompt": False}
BOTH = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "include_prompt": True}


@pytest.mark.parametrize(
    ("declared", "prompt", "pool"),
    [
        ({"pooling": {"pooling_mode_cls_token": True}}, "", lambda e: e[0]),
        ({"pooling": {"pooling_mode_max_tokens": True}}, "", lambda e: e.max(0).values),
        ({"pooling": {"pooling_mode": "lasttoken"}}, "", lambda e: e[-1]),
        ({"pooling": BOTH}, "", lambda e: torch.cat([e[0], e.mean(0)])),
        ({"layers": ["Dense", "Normalize"]}, "", lambda e: dense(e.mean(0))),
        ({"layers": ["Normalize", "Dense"]}, "", lambda e: dense(e.mean(0) / e.mean(0).norm())),
        (QUERY, "query: ", lambda e: e.mean(0)),
        ({"prompts": QUERY["prompts"]}, "watch: ", lambda e: e.mean(0)),
        ({"pooling": NO_PROMPT, **QUERY}, "query: ", lambda e: e[3:].mean(0)),
    ],
)
def test_an_article_gets_its_encoders_own_vector_projected(folder, declared, prompt, pool):
    name = declare(folder, **declared)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        texts = [tokenizer(prompt + title, return_tensors="pt") for title in TITLES]
        own = unit(np.array([pool(network(**text)[0][0]).numpy() for text in texts]))
    encoder = SentenceEncoder(name, 48)
    assert_allclose(encoder.vectors(TITLES), own, atol=1e-5)

    r = TitleEncoder(load_model(None, name)).encode(TITLES)
    fitted, _ = projection.fit(encoder, 128)
    assert_allclose(unit(r), unit(own @ fitted["projection"]), atol=2e-3)


def test_a_summary_counts_half_as_much_as_its_title(folder):
    encoder = TitleEncoder(load_model(None, declare(folder)))
    title, summary = unit(encoder.encode(TITLES))
    assert_allclose(
        unit(encoder.encode(TITLES[:1], TITLES[1:])[0]), unit(title + summary / 2), atol=1e-4
    )


def test_the_centre_is_fitted_only_to_more_titles_than_the_projection_is_wide(folder):
    encoder, titles = SentenceEncoder(declare(folder), 48), HEADLINES[:9]
    fitted, _ = projection.fit(encoder, 8, titles)
    assert_allclose(fitted["centre"], encoder.vectors(titles).mean(axis=0), atol=1e-6)
    too_few, none = (projection.fit(encoder, 8, given)[0] for given in (titles[:8], []))
    assert_allclose(too_few["projection"], none["projection"])


def test_a_projection_fitted_to_the_vocabulary_barely_feels_another_machines_rounding():
    def fitted(noise):
        rng, other = np.random.default_rng(0), np.random.default_rng(1)
        scales = np.repeat([1.0, 0.5], 24)  # each eigenvalue is nearly its neighbours'

        def vectors(texts):
            shape = len(texts), 48
            return 1 + rng.normal(size=shape) * scales + noise * other.normal(size=shape)

        encoder = SimpleNamespace(words=lambda: ["word"], vectors=vectors)
        return projection.fit(encoder, 16)[0]["projection"]

    here, there = fitted(0), fitted(1e-5)
    assert np.linalg.norm(here - there) < 0.005 * np.linalg.norm(here)
    assert np.abs(np.ones(48) @ here).max() < 0.1  # what all texts share is gone


def as_bin(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def without_a_layer(folder):
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", config | {"num_hidden_layers": 2})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: declare(f, {"pooling_mode_weightedmean_tokens": True}), "pools by weightedmean"),
        (lambda f: declare(f, layers=["LSTM"]), "its modules are Transformer, Pooling, LSTM"),
        (lambda f: as_bin(Path(declare(f, layers=["Dense"]), "2_Dense")), "2_Dense has no safet"),
        (as_bin, ".bin files are not read"),
        (without_a_layer, "its weights lack encoder.layer.1"),
        (transformers.T5Config().save_pretrained, "encoder-decoder"),
    ],
)
def test_an_encoder_that_cannot_be_followed_is_refused_in_one_line(folder, change, cause):
    change(folder)
    with pytest.raises(UserError, match=cause) as refusal:
        TitleEncoder(load_model(None, str(folder)))
    assert "\n" not in str(refusal.value)


def test_an_encoder_that_declares_nothing_is_averaged_with_a_warning(folder, caplog):
    assert SentenceEncoder(str(folder), 48).pooling.modes == ("mean",)
    assert "has no modules.json" in caplog.text


def test_e5_gets_its_prompt_and_the_default_encoders_spread():
    titles = [headlines_about(topic)[n] for topic in TOPICS for n in (0, 43, 86)]
    topics = np.arange(len(titles)) // 3
    figures = []
    for name in (DEFAULT_ENCODER, "intfloat/e5-small-v2"):
        r = TitleEncoder(load_model(None, name)).encode(titles)
        scores, same = unit(r) @ r.T, topics[:, None] == topics
        within = scores[same & ~np.eye(len(r), dtype=bool)]
        figures.append([scores[~same].mean(), scores[~same].std(), within.mean()])
    assert np.all(np.abs(np.subtract(*figures)) < [0.05, 0.02, 0.1]), figures
    assert SentenceEncoder(name, 48).pooling.prompt == "query: "


def test_an_untrained_model_on_another_encoder_has_a_new_id_for_its_new_vectors():
    released = {"3f100243", "51bcc990"}  # uncentred, and with random signs
    assert load_model(None, "intfloat/e5-small-v2").id not in released


def test_format_1_keeps_its_id_and_its_averaged_vectors_whatever_its_encoder_declares():
    folder = FIXTURES / "model-v1-pretrained"
    model = load_model(folder, str(folder / "encoder"))
    r = TitleEncoder(model).encode(["Stocks slide", "Heavy snow", "Bank reports record profit"])
    u = model.encode_readers(r, np.array([[0, 1]], np.int32))
    assert model.id == "fb0fcdad"
    assert_allclose(r @ u[0], [0.54799, 0.57458, 0.53718], atol=1e-4)


def test_the_default_encoder_is_loaded_at_its_pinned_revision():
    assert (
        next(hub.copies_of(DEFAULT_ENCODER, [], with_modules=False)).name
        == hub.PINNED[DEFAULT_ENCODER]
    )


def test_a_default_encoder_that_has_changed_is_refused(folder, monkeypatch):
    monkeypatch.setattr(hub, "snapshot_download", lambda *_, **__: folder)
    with pytest.raises(UserError, match="does not give the default encoder's vectors"):
        TitleEncoder(load_model(None))


def test_a_copy_cached_without_its_pooling_files_is_completed_at_its_own_revision(
    folder, monkeypatch
):
    def download(_, revision, local_files_only=False, **__):
        if not local_files_only and revision == folder.name:
            declare(folder, {"pooling_mode": "cls"})
        return folder

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert SentenceEncoder("some/encoder", 48).pooling.modes == ("cls",)


def test_an_encoder_that_changed_under_its_name_is_told_from_the_stored_vectors(folder):
    model = load_model(None, declare(folder))
    catalog, samples = Catalog(model.id), StoredSamples(model.id)
    articles = [Article("a", TITLES[0], summary=TITLES[1]), Article("edited", TITLES[1])]
    vectors = TitleEncoder(model).encode(TITLES[:1] * 2, [TITLES[1], None])
    for record in [
        *(revision_record(Revision(article, 0.0, 0, 0, 3600.0)) for article in articles),
        vector_record("a", model.id, text_hash(articles[0]), vectors[0]),
        vector_record("a", "another", text_hash(articles[0]), -vectors[0]),
        vector_record("edited", model.id, 0, vectors[1]),
    ]:
        catalog.apply(*record)
        samples.apply(*record)
    TitleEncoder(model).check(*samples.current(catalog))
    save_transformer(folder, seed=1)
    with pytest.raises(UserError, match="no longer gives the vectors that are stored"):
        TitleEncoder(model).check(*samples.current(catalog))


@pytest.mark.parametrize(
    "foreign",
    [
        ["El Gobierno aprueba la subida del salario mínimo", "Real Madrid gana la final de Copa"],
        ["政府は来年度の予算案を閣議決定した", "Правительство одобрило проект бюджета"],
    ],
)
def test_headlines_in_another_language_get_one_warning_even_one_at_a_time(foreign, caplog):
    encoder = TitleEncoder(load_model(None))
    encoder.encode([*HEADLINES, foreign[0], *HEADLINES[:20]])
    assert not caplog.records
    for title in foreign * 20:
        encoder.encode([title])
    assert ["--encoder multilingual" in record.getMessage() for record in caplog.records] == [True]
    assert encoder.suits([*HEADLINES, *foreign]) and not encoder.suits(
        HEADLINES[:20] + foreign * 10
    )
