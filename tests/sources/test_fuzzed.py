"""The fuzzer's targets on their seeds, on seeded changes to those, and on inputs that need care."""

import random

import pytest
from support import fuzzing
from support.fuzzing import SEEDS, WORDS, attempt

from shardmill import ShardmillError
from shardmill.errors import DamageError

each_target = pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)


def outcomes_of_changes(target, folder, count):
    """The number of rows that each changed seed gives, or "error". An error that is not meant for users is raised."""
    rng, outcomes = random.Random(0), set()
    for _ in range(count):
        data = bytearray(rng.choice(SEEDS[target]))
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 8])] = rng.choice([rng.choice(WORDS), rng.randbytes(1), b""])
        result = attempt(target, folder, bytes(data))
        outcomes.add("error" if isinstance(result, ShardmillError) else len(result))
    return outcomes


@each_target
def test_a_seed_is_read_and_its_first_changes_crash_nothing(target, tmp_path):
    assert len(target(tmp_path, SEEDS[target][0])) >= 2
    outcomes_of_changes(target, tmp_path, 8)


@pytest.mark.slow
@each_target
def test_a_changed_file_gives_a_result_or_a_clear_error(target, tmp_path):
    assert len(outcomes_of_changes(target, tmp_path, 100)) > 1


@pytest.mark.parametrize(
    "change",
    [
        lambda record: b"",
        lambda record: record[:-1],
        lambda record: record + b"\0",
        lambda record: record[:3] + b"\x7f" * 9,
    ],
    ids=["empty", "cut", "longer", "a size past the end"],
)
def test_a_record_that_is_not_what_the_manifest_says_is_never_read_into_its_neighbour(change, tmp_path):
    first, *others = SEEDS[fuzzing.own_examples][0].split(fuzzing.CUT)
    with pytest.raises(DamageError, match="does not have the features"):
        fuzzing.own_examples(tmp_path, fuzzing.CUT.join([change(first), *others]))


def test_a_yaml_file_that_is_one_text_is_a_clear_error(tmp_path):
    with pytest.raises(ShardmillError, match="d.yaml has no keys"):
        fuzzing.yolo_files(tmp_path, b"names:[a]" + fuzzing.CUT + b"0 .5 .5 .4 .4")
