"""A small network of dense layers, trained by Adam in NumPy.

It takes the steps that scikit-learn's takes, in half the time, and its learning rate may change at each of them.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

_MOMENTUM, _MOMENTUM_OF_SQUARES = 0.9, 0.999


class Perceptron:
    """Layers of these `sizes`, from inputs to scores. `arrays` has the weights and the offsets of each in turn.

    Those are views of one vector, so that Adam takes a few calls for all of them.
    """

    def __init__(self, sizes: Sequence[int], penalty: float, random: np.random.RandomState) -> None:
        self._shapes = [shape for sides in pairwise(sizes) for shape in (sides, sides[1:])]
        self._random, self._steps = random, 0
        vectors = np.zeros((5, sum(map(np.prod, self._shapes))), np.float32)
        self._values, self._gradient, self._mean, self._mean_square, self._penalties = vectors
        self.arrays, self._gradients = self._views(self._values), self._views(self._gradient)
        for at, array in enumerate(self.arrays):
            bound = (6 / (sizes[at // 2] + sizes[at // 2 + 1])) ** 0.5
            array[:] = random.uniform(-bound, bound, array.shape)
        for of_weights in self._views(self._penalties)[::2]:
            of_weights[:] = penalty

    def learn(
        self,
        inputs: np.ndarray,
        slopes: Callable[[np.ndarray, np.ndarray], np.ndarray],
        batch: int,
        rates: Iterable[float],
    ) -> None:
        """One epoch, with a rate for each batch. `slopes(scores, rows)` is the derivative of those rows' losses."""
        order = self._random.permutation(len(inputs))
        for start, rate in zip(range(0, len(order), batch), rates, strict=True):
            rows = order[start : start + batch]
            *seen, scores = activations(inputs.take(rows, axis=0), self.arrays)
            self._backpropagate(seen, slopes(scores, rows))
            self._step((self._gradient + self._penalties * self._values) / len(rows), float(rate))

    def _backpropagate(self, seen: Sequence[np.ndarray], slopes: np.ndarray) -> None:
        for layer in reversed(range(len(seen))):
            np.dot(seen[layer].T, slopes, out=self._gradients[2 * layer])
            slopes.sum(axis=0, out=self._gradients[2 * layer + 1])
            if layer:
                slopes = np.dot(slopes, self.arrays[2 * layer].T)
                slopes *= seen[layer] > 0

    def _step(self, gradient: np.ndarray, rate: float) -> None:
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._mean_square += (1 - _MOMENTUM_OF_SQUARES) * (gradient * gradient - self._mean_square)
        unbiased = (1 - _MOMENTUM_OF_SQUARES**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        self._values -= rate * unbiased * self._mean / (np.sqrt(self._mean_square) + 1e-8)

    def _views(self, vector: np.ndarray) -> list[np.ndarray]:
        pieces = np.split(vector, np.cumsum([np.prod(shape) for shape in self._shapes[:-1]]))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]


def activations(inputs: np.ndarray, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The inputs, what each hidden layer gives after its ReLU, and the scores."""
    found = [inputs]
    for at in range(0, len(arrays), 2):
        sums = found[-1] @ arrays[at]
        sums += arrays[at + 1]
        found.append(np.maximum(sums, 0, out=sums) if at + 2 < len(arrays) else sums)
    return found
