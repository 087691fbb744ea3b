from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.summary import Writer

from shardmill.training.files.history import event_file


def events_in(path):
    events = list(LegacyEventFileLoader(str(path)).Load())
    return [(event.file_version, event.step, event.summary) for event in events]


def test_the_events_are_those_that_tensorboard_writes(tmp_path):
    scores = {"loss": [1 / epoch for epoch in range(1, 200)], "accuracy": [0.0, 0.75]}
    writer = Writer(str(tmp_path / "theirs"))
    for metric, curve in scores.items():
        for epoch, score in enumerate(curve, start=1):
            writer.add_scalar(f"epoch_{metric}", score, step=epoch)
    writer.close()
    (tmp_path / "ours").write_bytes(event_file(scores))

    ours = events_in(tmp_path / "ours")
    assert len(ours) == 202
    assert ours == events_in(next((tmp_path / "theirs").iterdir()))
