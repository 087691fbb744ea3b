"""Grouping and matching on NumPy arrays. The planner has no Python object for an item."""

import numpy as np

from shardmill.records.stretches import computed, differing, each_stretch, in_threads, index_type, sort_in_place


def narrowed(numbers: np.ndarray) -> np.ndarray:
    """Integers in the smallest signed type that holds them."""
    largest = max(-int(numbers.min(initial=0)), int(numbers.max(initial=0)) + 1)
    return numbers.astype(np.min_scalar_type(-largest), copy=False)


def where(mask: np.ndarray) -> np.ndarray:
    """The indices at which a mask is true, in little memory."""
    dtype = index_type(len(mask))
    found = each_stretch(len(mask), lambda some: (np.flatnonzero(mask[some]) + some.start).astype(dtype))
    return np.concatenate([np.empty(0, dtype), *found])


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """For each value of a sorted array, where its run of equal values starts."""
    starts = np.arange(len(ordered), dtype=np.int32 if len(ordered) < 2**31 else np.int64)
    starts[1:][ordered[1:] == ordered[:-1]] = 0
    return np.maximum.accumulate(starts, out=starts)


class _Sorted:
    """Hashes in order, each with its lowest bits replaced by its index.

        | a hash's highest bits | its index |

    NumPy sorts such values many times as fast as it sorts indices. The few whose highest bits are `tied` need a
    second look. `count` decides how many bits an index has, and `shift` moves small keys up.
    """

    def __init__(self, keys: np.ndarray, count: int, shift: int = 0) -> None:
        self.index_bits = bits = np.uint64((1 << count.bit_length()) - 1)

        def pack(some: slice) -> np.ndarray:
            return keys[some] << np.uint64(shift) & ~bits | np.arange(some.start, some.stop, dtype=np.uint64)

        self.packed = packed = computed(len(keys), np.uint64, pack)
        sort_in_place(packed)
        as_next = computed(max(0, len(keys) - 1), bool, lambda some: packed[1:][some] ^ packed[some] <= bits)
        self.tied = np.zeros(len(keys), bool)
        self.tied[1:] = as_next
        self.tied[:-1] |= as_next

    def indices(self, places: slice | np.ndarray) -> np.ndarray:
        """Where the hashes at these places stood."""
        return (self.packed[places] & self.index_bits).view(np.int64)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort, which is quick for hashes."""
    if keys.dtype != np.uint64:
        return narrowed(np.argsort(keys, kind="stable"))
    ordered = _Sorted(keys, len(keys), shift=64 - int(keys.max(initial=1)).bit_length())
    order = computed(len(keys), index_type(len(keys)), ordered.indices)
    tied = order[ordered.tied]
    order[ordered.tied] = tied[np.argsort(keys[tied], kind="stable")]
    return order


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, in the keys' order, and which of those each key is."""
    order = stable_order(keys).astype(np.intp)
    ordered, is_first, which = keys[order], np.ones(len(keys), bool), np.empty(len(keys), np.intp)
    is_first[1:] = ordered[1:] != ordered[:-1]
    which[order] = np.cumsum(is_first) - 1
    return order[is_first], which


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


def sole_matches(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For nearly every wanted hash that occurs once on each side, the index of the known one. The rest get -1."""
    found = np.full(len(wanted), -1, index_type(len(known)))
    if not len(known):
        return found
    ours, theirs = in_threads(lambda keys: _Sorted(keys, max(len(known), len(wanted))), (known, wanted), len(known))

    def join(some: slice) -> None:
        highest = theirs.packed[some] & ~theirs.index_bits
        first, last = np.searchsorted(ours.packed, highest[[0, -1]])
        at = np.minimum(first + np.searchsorted(ours.packed[first:last], highest), len(known) - 1)
        sole = (ours.packed[at] ^ highest <= ours.index_bits) & ~ours.tied[at] & ~theirs.tied[some]
        found[theirs.indices(some)] = np.where(sole, ours.indices(at), -1)

    each_stretch(len(wanted), join)
    found[differing(known, found, wanted)] = -1
    return found


def content_ids(contents: np.ndarray) -> np.ndarray:
    """For each content, the index of the first that equals it."""
    ordered = _Sorted(contents[:, 0], len(contents))
    rows = narrowed(ordered.indices(ordered.tied))
    del ordered
    rows = rows[stable_order(contents[rows, 0])]
    firsts = rows[run_starts(contents[rows, 0])]
    same = contents[firsts, 1] == contents[rows, 1]  # Or only half of the hash is.
    ids = np.arange(len(contents), dtype=index_type(len(contents)))
    ids[rows[same]] = firsts[same]
    return ids


def followers(ids: np.ndarray) -> np.ndarray:
    """Which items are not the first of their kind. `ids` holds each one's first, as `content_ids` gives it."""
    return computed(len(ids), bool, lambda some: ids[some] != np.arange(some.start, some.stop))


def _nearest(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted hash is among the ordered ones, if it is anywhere."""
    by_value = stable_order(wanted)  # A search in order stays in the processor's cache, and is several times as quick.
    at = np.empty(len(wanted), index_type(len(ordered)))
    at[by_value] = np.minimum(np.searchsorted(ordered, wanted[by_value]), len(ordered) - 1)
    return at


class HashSet:
    """A few hashes, to be found among very many. A table of their lowest bits rules out nearly all the others."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._sorted = np.sort(hashes)
        self._has_bits = np.zeros(1 << (16 * len(hashes)).bit_length(), bool)
        self._has_bits[self._bits(hashes)] = True

    def _bits(self, hashes: np.ndarray) -> np.ndarray:
        return hashes.astype(np.int64) & (len(self._has_bits) - 1)

    def may_have(self, hashes: np.ndarray) -> np.ndarray:
        """True for each that is in the set, and for up to one in 16 of the others."""
        return np.asarray(self._has_bits.take(self._bits(hashes)))

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """Whether each is in the set."""
        found = self.may_have(hashes)
        if len(some := hashes[rows := np.flatnonzero(found)]):
            found[rows] = self._sorted[_nearest(self._sorted, some)] == some
        return found


def positions_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted hash, the index of the first known one that equals it, or -1."""
    if not len(wanted):
        return np.empty(0, np.int8)
    if 8 * len(wanted) < len(known):  # Most of the known ones then need no sorting.
        few = HashSet(wanted)
        rows = where(computed(len(known), bool, lambda some: few.may_have(known[some])))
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


def find_contents(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted content, the index of the first known one that equals it, or -1."""
    found = positions_in(known[:, 0], wanted[:, 0])
    found[differing(known[:, 1], found, wanted[:, 1])] = -1
    return found


class ContentSet:
    """Contents, sorted for many small look-ups. `halves` has the shape (2, count)."""

    def __init__(self, halves: np.ndarray) -> None:
        self.halves = halves

    @classmethod
    def of(cls, contents: np.ndarray) -> "ContentSet":
        """The set of these contents."""
        return cls(contents.take(stable_order(contents[:, 0]), axis=0).T.copy())

    def has(self, contents: np.ndarray) -> np.ndarray:
        """Whether each content is in the set."""
        first, second = self.halves
        if not len(first):
            return np.zeros(len(contents), bool)
        at = _nearest(first, contents[:, 0])
        return (first[at] == contents[:, 0]) & (second[at] == contents[:, 1])
