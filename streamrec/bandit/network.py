"""The ranking network: a factor on LinUCB's score, learned online from what readers chose.

    f(z) = z'w + relu(z'W) v          score = exp(f) positive(LinUCB's score)

LinUCB is linear, and learns each slot by itself. The network learns which of several articles a
reader picks, by a softmax, and takes LinUCB's score as given, so it adds only what that lacks.
w and v start at zero.

One step of Adam for one choice takes microseconds in a kernel, and far longer in torch. A test
checks the gradient against torch's.
"""

from typing import Any

import numpy as np

from streamrec.arrays import Array, inlined, kernel, long_kernel
from streamrec.bandit.features import NAMES

HIDDEN = 32
SHAPE = (len(NAMES) + 1, HIDDEN + 1)  # a row [W | w] for each feature, and then [v | 0]
LIMIT = 4.0  # on the size of f, once it is centred

# What training keeps of each weight. Serving uses the average, which is far steadier.
WEIGHTS, MOMENTUM, SQUARES, AVERAGE = range(4)

_RATE = 0.003
_DECAY = 0.001  # of the rate: weights that no choice supports go back to zero
_AVERAGED = 500  # steps
_LIKELY = 200  # rows


def new_network() -> Array:
    """(4, *SHAPE) float32. RandomState's stream never changes, so this is the same everywhere."""
    state = np.zeros((4, *SHAPE), np.float32)
    state[[WEIGHTS, AVERAGE], :-1, :-1] = np.random.RandomState(0).normal(
        0, 0.3, np.subtract(SHAPE, 1)
    )
    return state


def linearised(weights: Array, z: Array, offsets: Array) -> tuple[Array, Array]:
    """f for each row of z, and its mean slope by each feature over the likeliest rows.

    Those lead by f + `offsets`. The rest of a pool is seldom served, and has quite other slopes.
    """
    layer = z @ weights[:-1]
    f = output(layer, weights[-1])
    likely = layer[np.argpartition(-f - offsets, _LIKELY)[:_LIKELY]] if len(z) > _LIKELY else layer
    active = np.count_nonzero(likely[:, :HIDDEN] > 0, axis=0) / max(1, len(likely))
    slopes = weights[:-1, :HIDDEN] @ (active * weights[-1, :HIDDEN]) + weights[:-1, HIDDEN]
    return f, slopes.astype(np.float32)


@inlined
def positive(score: Any) -> Any:
    """Close to the score from about a half up, and above zero for any. It keeps their order."""
    return (score + np.sqrt(score * score + np.float32(0.16))) / np.float32(2)


@long_kernel
def output(layer: Array, v: Array) -> Array:
    """f, from the rows z'[W | w]. The `LOG_SCORES` of z must be zero."""
    f = np.empty(len(layer), np.float32)
    for n in range(len(layer)):
        total = layer[n, HIDDEN]
        for h in range(HIDDEN):
            total += max(layer[n, h], np.float32(0)) * v[h]
        f[n] = total
    return f


@kernel
def gradient(weights: Array, z: Array, offsets: Array) -> Array:
    """Of one choice's loss, which is a softmax over f and the offsets."""
    layer, found = np.zeros((len(z), HIDDEN + 1), np.float32), np.zeros_like(weights)
    for n in range(len(z)):
        for i in range(z.shape[1]):
            for h in range(HIDDEN + 1):
                layer[n, h] += z[n, i] * weights[i, h]
    errors = _errors(offsets + output(layer, weights[-1]))
    layer[:, HIDDEN] = errors
    for n in range(len(z)):  # each entry of `layer` gives way to the loss's slope there
        for h in range(HIDDEN):
            found[-1, h] += errors[n] * max(layer[n, h], np.float32(0))
            layer[n, h] = errors[n] * weights[-1, h] * np.float32(layer[n, h] > 0)
        for i in range(z.shape[1]):
            for h in range(HIDDEN + 1):
                found[i, h] += z[n, i] * layer[n, h]
    return found


@kernel
def _errors(logits: Array) -> Array:
    errors = np.exp(logits - logits.max())
    errors /= errors.sum()
    errors[0] -= 1
    return errors


@long_kernel
def train(state: Array, steps: int, z: Array, offsets: Array, ends: Array) -> None:
    """Take a step for each set of rows up to one of `ends`, of which a reader chose the first.

    `offsets` are the logs of the rows' chances but for f. `steps` have been taken before.
    """
    flat = state.reshape(4, -1)
    for n in range(len(ends)):
        start = ends[n - 1] if n else 0
        slopes = gradient(state[WEIGHTS], z[start : ends[n]], offsets[start : ends[n]]).ravel()
        rate = np.float32(_RATE * np.sqrt(1 - 0.999 ** (steps + n + 1)))
        for i in range(len(slopes)):
            # The tiny terms keep an idle weight's moments from becoming subnormal, which is slow.
            slope = slopes[i] + np.float32(1e-12)
            flat[MOMENTUM, i] += np.float32(0.1) * (slope - flat[MOMENTUM, i])
            flat[SQUARES, i] += np.float32(0.001) * (slope * slope - flat[SQUARES, i])
            step = flat[MOMENTUM, i] / (np.sqrt(flat[SQUARES, i]) + np.float32(1e-3))
            flat[WEIGHTS, i] -= rate * (step + np.float32(_DECAY) * flat[WEIGHTS, i])
            flat[AVERAGE, i] += (flat[WEIGHTS, i] - flat[AVERAGE, i]) * np.float32(1 / _AVERAGED)
