import pickle

import numpy as np
import pyarrow as pa

from shardmill.sources.parts import Part, Parts


def test_parts_come_back_as_they_went_in_wherever_a_field_is_first_set():
    given = [Part(f"{number}\udcff.jpg", number, "stamp") for number in range(9000)]
    given[5000] = given[5000]._replace(label="a", split=2, start=3, stop=10, first=7, detail="d")
    parts = Parts.of(given)
    assert list(parts) == given
    assert parts.weights().tolist() == [part.weight for part in given]
    assert list(Parts.by_path(given)) == sorted(given, key=lambda part: part.path.encode(errors="surrogateescape"))
    relabelled = [part._replace(label="b" if part.size > 8500 else None, split=-1) for part in given]
    labels = pa.array([part.label for part in relabelled])
    changed = parts.with_fields(label=labels.take, split=np.full(9000, -1, np.int8))
    assert list(changed) == relabelled
    some = changed.take(np.array([8999, 5000, 3])).with_fields(first=np.array([1, 2, 3]))
    assert list(pickle.loads(pickle.dumps(some.take(np.array([0, 1]))))) == [
        relabelled[8999],
        relabelled[5000]._replace(first=2),
    ]


def test_a_job_is_sent_only_its_own_parts():
    parts = Parts.of(Part(f"{number}.jpg", number, "stamp") for number in range(9000))
    sent = pickle.dumps(parts.take(np.arange(10, 13)))
    assert [part.size for part in pickle.loads(sent)] == [10, 11, 12]
    assert len(sent) < 2000
