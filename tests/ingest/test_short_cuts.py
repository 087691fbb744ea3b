"""Each short cut of an ingest gives what the plain way gives: the same report, and the same bytes."""

import io
import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest
from support.data import write

from shardmill.errors import ShardmillError
from shardmill.execution.parallel import map_on_workers
from shardmill.ingest.checks.arrivals import sample
from shardmill.ingest.plan import appending, cut, planner, tiles
from shardmill.ingest.read import surveyor
from shardmill.records.checksums import checksum
from shardmill.schema.settings import LimitSettings
from shardmill.sources import parts
from shardmill.sources.files import text_chunks, walk
from shardmill.sources.files.listing import list_files
from shardmill.sources.parts import Part
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.sources.tables.formats import delimited
from shardmill.storage.local import LocalFolder
from shardmill.storage.ranged_stream import open_ranged
from shardmill.storage.store import Store


@pytest.fixture
def small(monkeypatch, in_process):
    """Sizes at which a few hundred rows are many chunks, each a job of its own, and only a few are a sample."""
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(parts, "PART_BYTES", 1000)
    monkeypatch.setattr(sample, "_MOST_ROWS", 100)
    monkeypatch.setattr(sample, "_MEASURED", 5)
    monkeypatch.setattr(cut, "_MOST_SMALL", 6)
    monkeypatch.setattr(cut, "_SMALL_LEFT", 5)


def take_short_cuts(monkeypatch, taken):
    monkeypatch.setattr(surveyor, "_SMALL_PART", 0 if taken else 10**9)
    monkeypatch.setattr(appending, "_FEWEST_RECORDS", 0 if taken else 10**9)
    monkeypatch.setattr(appending, "_MOST_TOUCHED", 1)


def outcome(mill, source, **settings):
    """All that an ingest tells and stores, but for where and when."""
    try:
        result = mill.ingest(source, **settings)
    except ShardmillError as error:
        return str(error).replace(mill.store, "")
    manifest = Store(mill.store).version("d")[1].model_dump(exclude={"created", "report"})
    return manifest, {key: result[key] for key in ("changed", "converted", "warnings", "changes")}


def both_ways(mill, monkeypatch, source, **settings):
    outcomes, home = [], Path(mill.store).parent
    for taken in (False, True):
        take_short_cuts(monkeypatch, taken)
        mill.store = str(home / f"store-{taken}")
        outcomes.append(outcome(mill, source, **settings))
    assert outcomes[1] == outcomes[0]
    return outcomes[0]


def spy(monkeypatch, module, name):
    """The arguments of each call that returns."""
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **named: (real(*given, **named), calls.append(given))[0])
    return calls


def new_rows(rng, count, labels="aabbc"):
    return [
        [str(rng.randrange(10**6)), f"{rng.gauss(50, 9):.2f}", rng.choice("pqr"), rng.choice(labels)]
        for _ in range(count)
    ]


def as_csv(path, rows, header="n,x,word,label"):
    return write(path, "\n".join([header, *map(",".join, rows), ""]))


def test_a_large_table_is_parsed_once_but_for_a_sample(mill, tmp_path, monkeypatch, small):
    take_short_cuts(monkeypatch, True)
    rng, parsed = random.Random(0), spy(monkeypatch, delimited, "_quickly")
    rows = new_rows(rng, 500)
    mill.ingest(as_csv(tmp_path / "t.csv", rows))
    chunks = {line for _, _, line in parsed}
    assert len(chunks) > 6 and len(parsed) == len(chunks) + 2

    parsed.clear()
    assert mill.ingest(as_csv(tmp_path / "t.csv", rows + new_rows(rng, 150)))["converted"] == 150
    lines = [line for _, _, line in parsed]
    assert len(lines) >= 3 and len(set(lines[:-1])) == len(lines[:-1])


@pytest.mark.parametrize("nulls", [{}, {"source__nulls": ["-999"]}])
def test_numbers_that_are_parsed_once_are_stored_as_the_others_are(mill, tmp_path, monkeypatch, small, nulls):
    rows, read = new_rows(random.Random(8), 500), spy(monkeypatch, TableReader, "_rows")
    for at, cells in enumerate([("-0", "-0.0"), ("", ""), ("-999", "-999.0"), ("7", "-999"), ("-1", ".5")]):
        for row in rows[at::50]:
            row[:2] = cells
    both_ways(mill, monkeypatch, as_csv(tmp_path / "t.csv", rows), **nulls)
    assert sum(len(frame.positions) for _, frame, _ in read if set(frame.numbers) == {"n", "x"}) > len(rows) / 2


@pytest.mark.parametrize(
    ("column", "cell"),
    [(0, "2.5"), (0, "007"), (0, "many"), (0, "NA"), (1, "1.23456789"), (1, '"1,5"'), (2, "NA"), (3, ""), (3, "a,b")],
)
def test_a_late_cell_decides_as_it_would_have_in_the_sample(mill, tmp_path, monkeypatch, small, column, cell):
    rows = new_rows(random.Random(1), 300)
    rows[150][column] = cell
    both_ways(mill, monkeypatch, as_csv(tmp_path / "t.csv", rows))


def test_a_json_number_in_a_column_of_text_has_one_spelling_in_every_chunk(mill, tmp_path, small):
    spellings = {1.0: "1", 2.5: "2.5", 10**10: "10000000000", 3e10: "30000000000", 1e-7: "1e-7", "beta": "beta"}
    cells = [*list(spellings)[:-1] * 20, *[10**10] * 60, "beta", *list(spellings)[:-1] * 20]
    mill.ingest(write(tmp_path / "t.jsonl", "".join(f"{json.dumps({'n': n, 'v': v})}\n" for n, v in enumerate(cells))))
    assert {one["n"]: one["v"] for one in mill.records()} == dict(enumerate(map(spellings.get, cells)))


KINDS = {
    "whole": lambda rng, at: rng.randrange(1000),
    "id": lambda rng, at: at,
    "point": lambda rng, at: f"{rng.gauss(50, 9):.2f}",
    "comma": lambda rng, at: f"{rng.gauss(50, 9):.2f}".replace(".", ","),
    "either": lambda rng, at: f"{rng.randrange(1, 99)}.{rng.randrange(1000):03}",
    "flag": lambda rng, at: rng.choice(["true", "false"]),
    "when": lambda rng, at: f"2024-01-{rng.randrange(1, 29):02}",
    "day": lambda rng, at: f"{rng.randrange(1, 29):02}/02/2024",
    "country": lambda rng, at: rng.choice(["DE", "FR"]),
    "split": lambda rng, at: rng.choice(["train", "train", "test"]),
    "empty": lambda rng, at: "",
    "label": lambda rng, at: rng.randrange(3),
}
ODD = ["", "NA", "?", "007", "2.5", "2,5", "1e999", "9" * 19, "1.234,5", "True", "02/28/2024", "a|b", 0, [1], 2.5, " 3"]


def contradicted_table(rng, folder):
    """A table of some `KINDS` of column, with odd cells in its middle. Returns the settings to read it with."""
    names = [*rng.sample(list(KINDS)[:-1], 4), "label"]
    rows = [{name: KINDS[name](rng, at) for name in names} for at in range(240)]
    for name in rng.sample(names, 2):
        odd, first = rng.choice(ODD), rng.randrange(70, 120)
        for row in rows[first : first + rng.choice([1, 1, 60])]:
            row[name] = odd
    if rng.random() < 0.3:
        rows[120]["late"] = 1
        write(folder / "t.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        lines = [";".join(names), *(";".join(str(row[name]) for name in names) for row in rows)]
        write(folder / "t.csv", "\n".join([*lines, ""]))
    roles = [{}, {}, {"split__group": names[0]}, {"source__id": names[0]}, {"source__types": {names[0]: "float"}}]
    return rng.choice(roles) | ({"split__time": "when"} if "when" in names[1:] else {})


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 100))])
def test_odd_cells_beyond_the_sample_give_the_same_version(mill, tmp_path, monkeypatch, small, seed):
    both_ways(mill, monkeypatch, tmp_path / "s", **contradicted_table(random.Random(seed), tmp_path / "s"))


def test_a_late_date_settles_what_the_sample_leaves_in_doubt(mill, tmp_path, monkeypatch, small):
    rows = [[*row[:2], "01/02/2024", row[3]] for row in new_rows(random.Random(2), 200)]
    rows[100][2] = "25/02/2024"
    manifest, _ = both_ways(mill, monkeypatch, as_csv(tmp_path / "t.csv", rows))
    assert manifest["reading"]["columns"][2]["style"] == "day_first"


def test_a_run_that_dies_while_it_reads_keeps_the_chunks_that_it_has_done(mill, tmp_path, monkeypatch, small):
    source = as_csv(tmp_path / "t.csv", new_rows(random.Random(3), 500))
    expected = both_ways(mill, monkeypatch, source)
    mill.store, done, real = str(tmp_path / "killed"), [], surveyor.encode_parts

    def dying(job):
        if len(done) >= 4:
            raise MemoryError
        done.append(real(job))

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(surveyor, "encode_parts", dying)
        mill.ingest(source)
    encoded = spy(monkeypatch, surveyor, "encode_parts")
    assert outcome(mill, source) == expected
    assert encoded and not {job.key for (job,) in encoded} & set(done)


def change(rng, rows, gone, labels):
    """One step of a table's history. Most only add rows."""
    kind = rng.choice(["add"] * 4 + ["copies", "conflict", "class", "back", "edit", "remove", "same", "run", "unit"])
    added, at = new_rows(rng, 0 if kind == "same" else rng.randrange(1, 50), labels), rng.randrange(len(rows))
    if kind == "copies":
        added += [list(row) for row in rng.choices(rows + added, k=6)]
    elif kind == "conflict":
        added += [[*rows[at][:3], label] for label in labels[-3:]]
    elif kind == "class":
        added += new_rows(rng, 12, labels[-1:] * 2 + rng.choice("789"))
    elif kind == "back":
        added += gone
    elif kind == "edit":
        rows[at][1] = "49.5"
    elif kind == "remove":
        gone.append(rows.pop(at))
    elif kind == "run":
        added += new_rows(rng, 60, labels[0])
    elif kind == "unit":
        added = [[n, f"{float(x) * 1000:.0f}", *rest] for n, x, *rest in new_rows(rng, 60, labels)]
    return rows + added


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_a_history_gives_the_same_versions_with_and_without_the_short_cuts(mill, tmp_path, monkeypatch, small, seed):
    rng, gone, narrow = random.Random(seed), [], spy(monkeypatch, planner, "check_only_added")
    labels = "00112" if seed % 4 != 1 else "1234567"
    settings = {"source__task": "regression"} if seed % 4 == 1 else {"source__id": "n"} if seed % 4 == 2 else {}
    if seed % 4 == 3:
        as_csv(tmp_path / "s" / "test.csv", new_rows(rng, 60, labels))
        as_csv(tmp_path / "s" / "unlabelled.csv", [row[:3] for row in new_rows(rng, 30)], "n,x,word")
    rows = stored = new_rows(rng, 400, labels)
    for _ in range(16 if seed else 5):
        as_csv(tmp_path / "s" / "train.csv", rows)
        stopped = isinstance(both_ways(mill, monkeypatch, tmp_path / "s", **settings), str)
        stored = stored if stopped else rows
        rows = change(rng, list(map(list, stored)), gone, labels)
    assert len(narrow) >= (5 if seed else 2)
    assert all(scan.last.settled.records > 100 for scan, _ in narrow)


def test_an_append_finds_the_settled_rows_that_have_its_ids(mill, tmp_path, monkeypatch, small):
    rows, narrow = new_rows(random.Random(0), 600), spy(monkeypatch, planner, "check_only_added")
    for more in ([], [[n, "49.5", *rest] for n, _, *rest in rows[::25]]):
        as_csv(tmp_path / "s" / "train.csv", rows + more)
        both_ways(mill, monkeypatch, tmp_path / "s", source__id="n")
    assert len(narrow) == 1
    assert len({(record["n"], record["split"]) for record in mill.records()}) == len({row[0] for row in rows})


@pytest.mark.parametrize("kind", [".items", "-copies.bin"])
def test_an_append_outlives_damaged_working_files(mill, tmp_path, monkeypatch, caplog, small, kind):
    rng, cache = random.Random(4), {"cache__dir": str(tmp_path / "cache")}
    rows = new_rows(rng, 300)
    both_ways(mill, monkeypatch, as_csv(tmp_path / "t.csv", rows + rows[:3]), **cache)
    files = list((tmp_path / "cache").rglob(f"*{kind}"))
    for file in files:
        file.write_bytes(file.read_bytes()[:-8])
    _, result = both_ways(mill, monkeypatch, as_csv(tmp_path / "t.csv", rows + rows[:3] + new_rows(rng, 9)), **cache)
    assert files and result["changes"]["added"] == 9
    assert caplog.text.count("Starting over") <= 2  # Once for each of the two stores.


@pytest.mark.parametrize("seed", range(30))
def test_chunks_that_are_measured_side_by_side_are_those_of_one_pass(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 64)
    monkeypatch.setattr(text_chunks, "_FEWEST_AHEAD", 2)
    rng, limits = random.Random(seed), LimitSettings(record_mb=150 / 2**20)
    cells = ["abc", "12", "", '"a,b"', '"two\nlines"', '5" disk', '"say ""hi"""', "x" * 70, "y" * 400]
    weights = (
        [50, 50, 9, *(rng.choice([0, 1, 9]) for _ in range(4)), 0, 0] if seed % 3 else [50, 50, 9, 0, 0, 0, 0, 1, 1]
    )
    data = "\n".join(",".join(rng.choices(cells, weights, k=3)) for _ in range(200)).encode() + b"\n" * (seed % 2)
    (tmp_path / "t.csv").write_bytes(data)
    text = text_chunks.TextFile(encoding="utf-8", bare_returns=False, delimiter=",")
    found = text_chunks.cut(LocalFolder(str(tmp_path)), Part("t.csv", len(data), ""), text, limits)
    chunks = text_chunks._chunks(io.BytesIO(data), ",", limits)
    assert [(part.weight, part.first) for part in found] == [(one.size, one.first_line) for one in chunks]
    assert all(part.digest == checksum(data[part.start : part.stop]) for part in found if part.weight < 150)


def test_a_remote_file_is_fetched_once_to_be_cut_and_once_to_be_read(tmp_path, monkeypatch):
    data, folder, limits = b"some,cells\n" * 5_000_000, LocalFolder(str(tmp_path)), LimitSettings()
    (tmp_path / "t.csv").write_bytes(data)
    monkeypatch.setattr(LocalFolder, "open", open_ranged)
    reads = spy(monkeypatch, LocalFolder, "read_into")
    text = text_chunks.TextFile(encoding="utf-8", bare_returns=False, delimiter=",")
    found = text_chunks.cut(folder, Part("t.csv", len(data), ""), text, limits)
    assert (
        b"".join(chunk.data for part in found for chunk in text_chunks.read_chunks(folder, part, text, limits)) == data
    )
    assert sum(one.size for _, ranges, _ in reads for one in ranges) < 2.2 * len(data)


def test_tiles_bound_the_reads_of_the_shuffle_and_change_no_byte(mill, tmp_path, monkeypatch, small):
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 400)
    monkeypatch.setattr(parts, "PART_BYTES", 400)
    monkeypatch.setattr(tiles, "_TILE_BYTES", 2500)
    rng, reads, results = random.Random(5), spy(monkeypatch, LocalFolder, "read_into"), []
    rows = new_rows(rng, 720)
    source = as_csv(tmp_path / "t.csv", rows + rows[:9])
    for most in (10**9, 6):
        monkeypatch.setattr(cut, "_MOST_READS", most)
        mill.store = str(tmp_path / f"store-{most}")
        reads.clear()
        stored = outcome(mill, source, shards__target_mb=0.006)
        results.append((stored, Counter(ranges[0].path.partition("/")[0] for _, ranges, _ in reads)))
    (plain, direct), (tiled, regrouped) = results
    assert tiled == plain
    shards = sum(map(len, plain[0]["splits"].values()))
    assert direct["scans"] > 25 * shards and not direct["plans"]
    assert 0 < regrouped["plans"] <= 8 * shards and regrouped["scans"] < direct["scans"] / 2


def test_a_spool_that_is_damaged_before_it_is_regrouped_is_made_again(mill, tmp_path, monkeypatch, small):
    source = as_csv(tmp_path / "t.csv", new_rows(random.Random(6), 300))
    expected, real, damaged = outcome(mill, source), tiles.stretch_of, []

    def damaging(origin, start, end):
        if not damaged:
            damaged.append(file := Path(origin.folder.url(origin.path)))
            file.write_bytes(bytes(file.stat().st_size))
        return real(origin, start, end)

    monkeypatch.setattr(tiles, "stretch_of", damaging)
    monkeypatch.setattr(cut, "_MOST_READS", 2)
    mill.store += "-damaged"
    assert outcome(mill, source)[0] == expected[0] and damaged


def test_workers_list_what_one_walk_finds(mill, tmp_path, monkeypatch):
    rng, top = random.Random(7), tmp_path / "s"
    paths = {
        "/".join([*rng.choices("abc", k=rng.randrange(4)), f"{at}.{rng.choice(['x', 'x', 'bak', 'no'])}"])
        for at in range(150)
    }
    for path in paths:
        write(top / path, "x" * len(path))
    (top / "a" / "loop").symlink_to(top)
    (top / "b" / "broken.x").symlink_to(tmp_path / "absent")
    os.mkfifo(top / "pipe.x")
    monkeypatch.setattr(walk, "_FILES_IN_A_LOT", 7)
    lots = []

    def spread(function, calls):
        lots.extend(calls)
        return map_on_workers("List files", function, calls)

    listing = list_files(str(top), mill.config(source__exclude=["*.no"]), spread=spread)
    data, backups, excluded = (sorted(path for path in paths if path.endswith(end)) for end in ("x", "bak", "no"))
    assert [(file.path, file.size) for file in listing.files] == sorted(
        [("b/broken.x", 0), *((p, len(p)) for p in data)]
    )
    assert (list(listing.skipped), list(listing.withheld)) == (backups, excluded) and len(lots) > 20


def test_a_fingerprint_changes_with_each_field_of_its_own_part_and_with_no_other():
    one = Part("a.csv", 10, "stamp")
    others = [one._replace(**{name: 2 if isinstance(value, int) else "2"}) for name, value in one._asdict().items()]
    chunk = one._replace(stop=5, digest="abc")
    found = parts.Parts.of([one, *others, one._replace(label=""), chunk]).fingerprints(seed=1).tolist()
    assert len(set(found)) == len(found)
    alone = [parts.Parts.of([part]).fingerprints(seed=1)[0] for part in (one, chunk._replace(size=99, stamp="new"))]
    assert alone == [found[0], found[-1]] and parts.Parts.of([one]).fingerprints(seed=2)[0] not in found
