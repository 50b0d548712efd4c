"""docs/model.md in plain float64, an article at a time. It shares no code with the ranking.

It starts from the learner's stored numbers, which test_linucb.py and test_reads.py check.
"""

import math

import numpy as np

from streamrec.bandit import features, network
from streamrec.events.text import fold_label
from streamrec.hashes import hash_ids

HOUR = 3600
COUNTED = {"15s": 15, "15m": 900, "1h": HOUR, "4h": 4 * HOUR, "24h": 24 * HOUR}
READ = {"2m": 120, "10m": 600, "3h": 3 * HOUR}


def positive(score):
    return (score + math.sqrt(score**2 + 0.16)) / 2


def unit(vector):
    return vector / max(np.linalg.norm(vector), 1e-6)


def key_of(name):
    return float(hash_ids([name])[0] >> np.uint64(24))


def passes(article, source):
    """Whether the article passes the facets' filters of a visit, a widget or a placement."""
    authors = [article.author] if isinstance(article.author, str) else article.author or []
    section, language = article.section or "", article.language or ""
    tests = {
        "sections": lambda s: s == section or (s[-2:] == "/*" and f"{section}/".startswith(s[:-1])),
        "tags": lambda tag: tag in article.tags,
        "authors": lambda author: author in map(fold_label, authors),
        "languages": lambda tag: f"{language}-".startswith(f"{tag}-"),
    }
    return all(
        (not getattr(source, name) or any(map(test, getattr(source, name))))
        and not any(map(test, getattr(source, f"exclude_{name}") or ()))
        for name, test in tests.items()
    )


class Reference:
    """One reader's scores. `shown` has the seconds at which they were shown each article."""

    def __init__(self, indexer, reader, shown, on_article, now):
        self.catalog, self.snapshot, self.model = indexer.catalog, indexer.snapshot, indexer.model
        self.reader, self.shown, self.on_article, self.now = reader, shown, on_article, int(now)
        self.hybrid, self.history = indexer.settings.bandit == "hybrid", reader.reads()
        self.candidates = []
        self.known = [name for name in self.history if name in self.catalog.entries]
        vectors = [self.vector(name) for name in self.known[-50:]]
        self.reads_vectors = list(map(unit, vectors))
        mean = np.mean(vectors, axis=0) if vectors else np.zeros(self.model.dim)
        self.u = unit(mean).astype(np.float16).astype(float)  # as a ranker keeps it
        self.x = np.append(1, features.directions(self.model.dim) @ self.u)
        reading = self.history and (on_article or now - reader.read_at < 1800)
        self.page = self.history[-1:] if reading else []

        shared = self.snapshot.shared
        self.rate, size = shared.rate, len(features.NAMES)
        stored = (
            shared.models[self.model.id].evidence if shared.models else bytes(8 * size * (size + 1))
        )
        evidence = np.frombuffer(stored).reshape(size, size + 1)
        self.a0_inverse = np.linalg.inv(np.diag(features.PRECISION) + self.rate * evidence[:, :-1])
        self.beta = self.a0_inverse @ (features.PRECISION * features.PRIOR + evidence[:, -1])

    def article(self, name):
        return self.catalog.entries[name].state.article

    def vector(self, name):
        if name not in self.catalog.entries:
            return np.zeros(self.model.dim)
        row = self.catalog.facts["vector"][self.catalog.entries[name].row]
        return self.catalog.vectors.rows.exact[row].astype(float)

    def decayed(self, row, lives):
        return {
            k: n * 0.5 ** (max(0, self.now - row[0]) / lives[k])
            for k, n in zip(lives, row[1:], strict=False)
        }

    def counts(self, row):
        return self.decayed(row, COUNTED), self.decayed([row[0], *row[6:]], COUNTED)

    def reads(self, name):
        return self.decayed(self.snapshot.reads.tables[b"r"].get([name])[0], READ)

    def listed(self, kind, name):
        """A list's total, its counts by key, and its least count."""
        [row] = self.snapshot.reads.tables[kind].get([name])
        return row[1], dict(zip(row[2::2], row[3::2], strict=True)), row[3::2].min()

    def lift(self, kind, sources, name):
        share = weights = 0
        for age, source in enumerate(reversed(sources)):
            total, counts, least = self.listed(kind, source)
            share += 0.7**age * max(0, counts.get(key_of(name), 0) - least) / (total + 10)
            weights += 0.7**age
        usual = self.reads(name)["3h"] / (self.reads("")["3h"] + 20)
        return math.log(1 + 4 * share / weights / (usual + 1e-3)) / 2 if share else 0

    def context_lift(self, name):
        (site_total, site, _), (total, own, _) = self.listed(b"x", ""), self.listed(b"x", name)
        lift = 0
        for key in [
            key_of(label.decode()) for label in self.reader.context.split(b"\xff") if label
        ]:
            if share := site.get(key, 0) / (site_total or 1):
                prior = 1 + 100 * share
                lift += math.log((own.get(key, 0) + prior) / (share * total + prior))
        return lift

    def features(self, name):
        z = self.own_features(name)
        others = [self.own_features(other) for other in self.candidates]
        for key in ("exposure_share_15m", "click_share_4h", "fresh_4h") if others else ():
            z[f"{key}_among_candidates"] = 4 * (z[key] - np.mean([each[key] for each in others]))
        return z

    def own_features(self, name):
        age = max(0, self.now - self.catalog.entries[name].state.born)
        exposure, clicks = self.counts(self.snapshot.counters.get([name])[0])
        all_exposure, all_clicks = self.counts(np.frombuffer(self.snapshot.shared.traffic))
        reads, all_reads = self.reads(name), self.reads("")
        z = dict.fromkeys(features.NAMES, 0.0) | {"constant": 1}
        for life in ("1h", "24h"):
            rate = (all_clicks[life] + 5) / (all_exposure[life] - all_exposure["15s"] + 50)
            expected = (exposure[life] - exposure["15s"]) * max(rate, 0.002)
            z[f"click_lift_{life}"] = np.clip(math.log((clicks[life] + 2) / (expected + 2)), -2, 2)
        for life in READ:
            z[f"reads_{life}"] = math.log1p(reads[life] / (all_reads[life] / 4000 + 0.25)) / 3
        for kind, own, site, life, half in (
            ("click", clicks, all_clicks, "4h", 0.01),
            ("exposure", exposure, all_exposure, "4h", 0.003),
            ("exposure", exposure, all_exposure, "15m", 0.03),
        ):
            z[f"{kind}_share_{life}"] = own[life] / (own[life] + half * site[life] + 1)

        similarity, shown = self.u @ self.vector(name), self.shown.get(name, [])
        lately = 0.5 ** ((self.now - shown[-1]) / 1800) if shown else 0
        section = self.article(name).section
        alike = sum(self.article(read).section == section for read in self.known) * bool(section)
        z |= {
            "fresh_4h": 0.5 ** (age / (4 * HOUR)),
            "fresh_24h": 0.5 ** (age / (24 * HOUR)),
            "log_age": min(math.log1p(age / HOUR), 8) / 3,
            "read_share": math.sqrt(reads["10m"] / (all_reads["10m"] + 20)),
            "similarity": similarity,
            "similarity_squared": max(similarity, 0) ** 2,
            "closest_read": max([0, *(r @ self.vector(name) - 0.2 for r in self.reads_vectors)]),
            "section_share": math.sqrt(alike / (len(self.known) + 5)),
            "shown_before": math.sqrt(min(len(shown), 15)),
            "shown_lately": lately,
            "read_before": name in self.history,
            "just_shown": lately**8,
            "page_similarity": sum(unit(self.vector(p)) @ self.vector(name) for p in self.page),
            "read_next": self.lift(b"n", self.page, name),
            "read_with_page": self.lift(b"t", self.page, name),
            "read_with_history": self.lift(b"t", self.history[-10:], name),
            "context_lift": self.context_lift(name),
        }
        z["fresh_on_article_page"] = z["fresh_4h"] * self.on_article
        z["shown_by_lift"] = z["shown_before"] * math.exp(z["click_lift_1h"])
        return z

    def linucb(self, name, z):
        """The mean and the standard deviation."""
        [sums] = self.snapshot.article_sums(self.model.id, [name])
        [row] = self.snapshot.counters.get([name])
        weight = self.rate * (1 - row[1] / max(row[5], 1e-9))  # less what awaits its clicks
        a_inverse = np.linalg.inv(10 * np.eye(4) + weight * sums[:, :4])
        big_b, b, x = weight * sums[:, 4:-1], sums[:, -1], self.x
        if not self.hybrid:
            return x @ a_inverse @ b, math.sqrt(x @ a_inverse @ x)
        theta, v = a_inverse @ (b - big_b @ self.beta), z - big_b.T @ a_inverse @ x
        return z @ self.beta + x @ theta, math.sqrt(x @ a_inverse @ x + v @ self.a0_inverse @ v)

    def f(self, z):
        weights = self.snapshot.network[network.AVERAGE].astype(float)
        return z @ weights[:-1, -1] + np.maximum(z @ weights[:-1, :-1], 0) @ weights[-1, :-1]

    def level(self, names):
        """The network's factor averages 1 over these articles."""
        f = [self.f(np.array([*self.features(name).values()], float)) for name in names]
        return math.log(np.exp(f).mean())

    def score(self, name, policy, alpha, level):
        named = self.features(name)
        z = np.array([*named.values()], float)
        if policy == "latest":
            return 1 / (1 + max(0, self.now - self.catalog.entries[name].state.born) / (24 * HOUR))
        if policy == "most-read":
            own, site = (each["10m"] + each["3h"] / 100 for each in map(self.reads, (name, "")))
            return own / (site + 1e-9)
        if policy == "related":
            together = named["read_next"] + named["read_with_page"]
            nudge = together / (1 + together) / 20 + named["fresh_4h"] / 100
            return named["page_similarity"] + nudge
        mean, deviation = self.linucb(name, z)
        if not self.hybrid:
            return self.rate * (mean + alpha * deviation)
        factor = math.exp(np.clip(self.f(z) - level, -4, 4))
        return self.rate * factor * positive(mean + alpha * deviation)
