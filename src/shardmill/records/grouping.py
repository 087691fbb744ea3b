"""Grouping and matching on NumPy arrays. The planner has no Python object for an item."""

import numpy as np


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """Integers in the smallest signed type that holds them."""
    largest = max(-int(numbers.min(initial=0)), int(numbers.max(initial=0)) + 1)
    return numbers.astype(np.min_scalar_type(-largest), copy=False)


def where(mask: np.ndarray) -> np.ndarray:
    """The indices at which a mask is true, in little memory."""
    return narrowed(np.flatnonzero(mask))


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """For each value of a sorted array, where its run of equal values starts."""
    starts = np.arange(len(ordered), dtype=np.int32 if len(ordered) < 2**31 else np.int64)
    starts[1:][ordered[1:] == ordered[:-1]] = 0
    return np.maximum.accumulate(starts, out=starts)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort, which is quick for hashes.

    NumPy sorts values many times as fast as it sorts indices. So each hash's lowest bits are replaced by its index,
    and only the few whose other bits tie are sorted again.
    """
    if keys.dtype != np.uint64:
        return narrowed(np.argsort(keys, kind="stable"))
    index_bits = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~index_bits
    packed |= np.arange(len(keys), dtype=np.min_scalar_type(len(keys)))
    packed.sort()
    order = np.empty(len(keys), np.min_scalar_type(-len(keys) - 1))
    np.bitwise_and(packed, index_bits, out=order, casting="unsafe")
    packed &= ~index_bits
    same = packed[1:] == packed[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same)) if same.any() else order[:0]
    order[tied] = order[tied][np.argsort(keys[order[tied]], kind="stable")]
    return order


def occurrences(keys: np.ndarray) -> np.ndarray:
    """How many equal keys come before each."""
    order, counts = stable_order(keys), np.empty(len(keys), np.uint64)
    counts[order] = np.arange(len(keys)) - run_starts(keys[order])
    return counts


def pair(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of equal keys: a key's first on the left goes with its first on the right, and so on."""
    left_order, right_order = stable_order(left), stable_order(right)
    left, right = left[left_order], right[right_order]
    at = np.searchsorted(left, right) + np.arange(len(right)) - run_starts(right)
    found = at < len(left)
    found[found] = left[at[found]] == right[found]
    return left_order[at[found]], right_order[found]


def content_ids(contents: np.ndarray) -> np.ndarray:
    """For each content, the index of the first that equals it."""
    order = stable_order(np.ascontiguousarray(contents[:, 0]))
    ids = np.empty_like(order)
    ids[order] = order[run_starts(contents[order, 0])]
    unlike = np.flatnonzero(contents[ids, 1] != contents[:, 1])  # Only half of the hash is the same.
    ids[unlike] = unlike
    return ids


def _nearest(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted hash is among the ordered ones, if it is anywhere."""
    by_value = stable_order(wanted)  # A search in order stays in the processor's cache, and is several times as quick.
    at = np.empty(len(wanted), np.min_scalar_type(-len(ordered) - 1))
    at[by_value] = np.minimum(np.searchsorted(ordered, wanted[by_value]), len(ordered) - 1)
    return at


def _candidates(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The indices of the known hashes whose lowest bits are those of a wanted one."""
    size = 1 << (8 * len(wanted)).bit_length()
    is_wanted = np.zeros(size, bool)
    is_wanted[wanted.astype(np.uint32) & (size - 1)] = True
    return where(is_wanted[known.astype(np.uint32) & (size - 1)])


def positions_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted hash, the index of the first known one that equals it, or -1."""
    if 8 * len(wanted) < min(len(known), 2**31):  # Most of the known ones then need no sorting.
        rows = _candidates(known, wanted)
        order = rows[stable_order(known[rows])]
    else:
        order = stable_order(known)
    if not len(order):
        return np.full(len(wanted), -1, np.int8)
    ordered = known[order]
    at = _nearest(ordered, wanted)
    return np.where(ordered[at] == wanted, order[at], -1)


def looked_up(known: np.ndarray, values: np.ndarray, wanted: np.ndarray, otherwise: np.ndarray | int) -> np.ndarray:
    """For each wanted hash, the value of the first known one that equals it."""
    found = np.array(np.broadcast_to(otherwise, len(wanted)), values.dtype)
    at = positions_in(known, wanted)
    found[at >= 0] = values[at[at >= 0]]
    return found


class ContentSet:
    """Contents, sorted for look-up. `halves` has the shape (2, count)."""

    def __init__(self, halves: np.ndarray) -> None:
        self.halves = halves

    @classmethod
    def of(cls, contents: np.ndarray) -> tuple["ContentSet", np.ndarray]:
        """The set, and where each of its members stood in `contents`."""
        order = stable_order(np.ascontiguousarray(contents[:, 0]))
        return cls(contents.take(order, axis=0).T.copy()), order

    def find(self, contents: np.ndarray) -> np.ndarray:
        """Each content's place in the set, or -1."""
        first, second = self.halves
        if not len(first):
            return np.full(len(contents), -1)
        at = _nearest(first, contents[:, 0])
        return np.where((first[at] == contents[:, 0]) & (second[at] == contents[:, 1]), at, -1)

    def has(self, contents: np.ndarray) -> np.ndarray:
        """Whether each content is in the set."""
        return self.find(contents) >= 0
