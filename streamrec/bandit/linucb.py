"""Hybrid LinUCB (Li et al. 2010), as additive sums that are solved afresh.

A slot's expected reward is e (z'β + x'θ): z has k features with weights β shared by all articles,
x has d features with weights θ of the article's own, and e is the showing's weight. Disjoint LinUCB
is the case k = 0.

    each article:  [A - λI | B | b] = Σ x [e x' | e z' | r]      an array (d, d + k + 1)
    totals:        Σ z [e z' | r]                                an array (k, k + 1)
    evidence:      totals - Σ_articles B' A⁻¹ [B | b]            [A0 | b0] before the prior

A showing adds the terms with e, at once, and a click adds the terms with r, when it comes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrec.arrays import Array, distinct, dot, long_kernel
from streamrec.simd import matmul
from streamrec.tables import Table

# The running total of the articles' terms is summed afresh this often, so rounding cannot build up.
_RESUM_EVERY = 2000


class Sums:
    """All that LinUCB has learned."""

    def __init__(self, own: int, shared: int, ridge: float) -> None:
        self.ridge = ridge
        self.articles = Table(own, own + shared + 1)
        self.totals = np.zeros((shared, shared + 1))
        self._explained: Array | None = None
        self._updates = 0

    def update(
        self, article_ids: Sequence[str], x: Array, z: Array, weight: Array, reward: Array
    ) -> list[str]:
        """Add one row for each id: a showing has a weight, a click a reward.

        Returns the articles that changed.
        """
        rows = self.articles.rows(article_ids)
        changed = distinct(rows)
        before = self._terms(changed)
        table = self.articles.values
        _add_rows(table, self.totals, rows, x, z, np.asarray(weight), np.asarray(reward))
        self._updates += 1
        if self._explained is not None and self._updates % _RESUM_EVERY:
            self._explained += self._terms(changed) - before
        else:
            self._explained = None
        return [self.articles.id_of[row] for row in changed.tolist()]

    def fade(self, factor: float) -> None:
        """Let all the evidence so far count for this much less."""
        self.articles.values *= factor
        self.totals *= factor
        self._explained = None

    def set_ridge(self, ridge: float) -> None:
        if ridge != self.ridge:
            self.ridge, self._explained = ridge, None

    def retire(self, article_id: str) -> None:
        """Forget an article's own sums. What it taught about β stays."""
        term = self._terms(self.articles.rows([article_id]))
        self.totals -= term
        if self._explained is not None:
            self._explained -= term
        self.articles.remove(article_id)

    def evidence(self) -> Array:
        """[A0 | b0] before the prior is added."""
        if self._explained is None:
            self._explained = self._terms(np.array(list(self.articles.id_of), np.int64))
        return self.totals - self._explained

    def _terms(self, rows: Array) -> Array:
        """Σ B' A⁻¹ [B | b] over these articles."""
        sums = self.articles.values[rows]
        own = sums.shape[1]
        whitened = _inverse_roots(sums, self.ridge) @ sums[:, :, own:]
        stacked = whitened.reshape(-1, whitened.shape[2])
        return stacked[:, :-1].T @ stacked


class Posterior(NamedTuple):
    """The solved model for n articles. With an empty β it is disjoint."""

    beta: Array  # (k,)
    root: Array  # (k, k or more), with v' A0⁻¹ v = |v root|²
    articles: Array  # (n, d, d + k + 1): [A⁻¹ | A⁻¹B | θ]

    @classmethod
    def of(cls, solved: Array, beta: Array, root: Array) -> "Posterior":
        """It takes over `solved`, from `solve_articles`, and has its precision."""
        beta, root = beta.astype(solved.dtype), root.astype(solved.dtype, order="C")
        own, rows = solved.shape[1], solved.reshape(-1, solved.shape[2])
        rows[:, -1] -= rows[:, own : own + len(beta)] @ beta  # θ = A⁻¹b - A⁻¹B β
        return cls(beta, root, solved)


@long_kernel
def score(posterior: Posterior, x: Any, z: Array, articles: Array) -> tuple[Array, Array]:
    """These articles' expected rewards and standard deviations, for a tuple x and a row of z each.

    mean = z'β + x'θ        variance = x'A⁻¹x + v'A0⁻¹v        v = z - B'A⁻¹x
    """
    beta, root, solved = posterior
    means, variances = np.zeros(len(z), z.dtype), np.zeros(len(z), z.dtype)
    v = np.empty((len(z), len(beta)), z.dtype)
    for n in range(len(z)):
        a, mean, variance = np.uint64(articles[n]), means[n], variances[n]
        for j in range(len(beta)):
            mean += z[n, j] * beta[j]
            entry = z[n, j]
            for i in range(len(x)):
                entry -= x[i] * solved[a, i, np.uint64(len(x) + j)]
            v[n, j] = entry
        for i in range(len(x)):
            mean += x[i] * solved[a, i, -1]
            for j in range(len(x)):
                variance += x[i] * solved[a, i, j] * x[j]
        means[n], variances[n] = mean, variance
    whitened = matmul(v, root)
    for n in range(len(z)):
        variances[n] = np.sqrt(abs(variances[n] + dot(whitened, n, whitened, n)))
    return means, variances


def solve_shared(evidence: Array, start: Array, precision: Array) -> tuple[Array, Array]:
    """β and the root of A0⁻¹, given a prior with mean `start` and this diagonal precision."""
    lower = np.linalg.cholesky(evidence[:, :-1] + np.diag(precision))
    root = np.linalg.inv(lower).T
    return root @ ((evidence[:, -1] + precision * start) @ root), root


def solve_articles(sums: Array, ridge: float) -> Array:
    """[A⁻¹ | A⁻¹B | A⁻¹b] for each of these articles' sums (n, d, d + k + 1)."""
    roots = _inverse_roots(sums, ridge)
    a_inverse = roots.transpose(0, 2, 1).copy() @ roots
    return np.concatenate([a_inverse, a_inverse @ sums[:, :, sums.shape[1] :]], axis=2)


@long_kernel
def _add_rows(
    sums: Array, totals: Array, rows: Array, x: Array, z: Array, weight: Array, reward: Array
) -> None:
    own, shared = x.shape[1], z.shape[1]
    terms, added = np.empty(own + shared + 1), np.zeros_like(totals)
    shared_terms = terms[own:]
    for n in range(len(rows)):
        for j in range(own):
            terms[j] = weight[n] * x[n, j]
        for j in range(shared):
            shared_terms[j] = weight[n] * z[n, j]
        terms[-1] = reward[n]
        for i in range(own):
            factor = x[n, i]
            for j in range(len(terms)):
                sums[rows[n], i, j] += factor * terms[j]
        for i in range(shared):
            factor = z[n, i]
            for j in range(shared + 1):
                added[i, j] += factor * shared_terms[j]
    totals += added


@long_kernel
def _inverse_roots(sums: Array, ridge: float) -> Array:
    """For each article the lower-triangular R with A⁻¹ = R'R, by Cholesky's method."""
    size = sums.shape[1]
    roots = np.zeros((len(sums), size, size))
    lower = np.zeros((size, size))
    for a in range(len(sums)):
        for i in range(size):
            for j in range(i + 1):
                rest = sums[a, i, j]
                for m in range(j):
                    rest -= lower[i, m] * lower[j, m]
                if i == j:
                    roots[a, i, i] = 1 / np.sqrt(max(rest, 0.0) + ridge)
                else:
                    lower[i, j] = rest * roots[a, j, j]
            for j in range(i):
                rest = 0.0
                for m in range(j, i):
                    rest -= lower[i, m] * roots[a, m, j]
                roots[a, i, j] = rest * roots[a, i, i]
    return roots
