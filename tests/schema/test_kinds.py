from shardmill.feed.registry import BATCHERS
from shardmill.modalities.registry import MODALITIES
from shardmill.schema.kinds import KINDS, TASKS
from shardmill.targets.registry import TARGETS, target_named


def test_every_name_that_a_layout_may_have_has_its_classes():
    assert list(MODALITIES) == list(BATCHERS) == KINDS
    assert [target_named(task).task for task in TARGETS] == list(TASKS)
