"""A text or a recording that was saved anew is a copy of its old self, and keeps its split."""

import pytest
from support.data import write
from support.sounds import sound_file, tone

import shardmill


def text(n, end="\n"):
    return f"order {n} was {['late', 'fine'][n % 2]}{end}and number {n * 7} too"


def spelt(kind, n, anew):
    if kind == "txt":
        return "txt", text(n) + "\n" * anew
    levels = (tone(400 + 800 * (n % 2) + n) * 32768).astype("int16")
    return ["wav", "flac"][anew], sound_file(levels, format=["WAV", "FLAC"][anew])


def files(folder, kind, anew):
    written = {}
    for n in range(60):
        extension, data = spelt(kind, n, anew)
        written[n] = write(folder / "ab"[n % 2] / f"{'again-' * anew}{n}.{extension}", data)
    return written


def splits(mill, column):
    found = {}
    for record in mill.records():
        value = record[column]
        found.setdefault(" ".join(value.split()) if column == "text" else value, []).append(record["split"])
    return found


def table(path, end):
    return write(path, f"text,label{end}" + "".join(f'"{text(n, end)}",{"ab"[n % 2]}{end}' for n in range(1200)))


@pytest.mark.parametrize(("kind", "column"), [("txt", "text"), ("wav", "audio")])
@pytest.mark.parametrize("originals_stay", [False, True])
def test_files_under_other_names(mill, tmp_path, kind, column, originals_stay):
    originals = files(tmp_path / "s", kind, anew=False)
    mill.ingest(tmp_path / "s")
    before = splits(mill, column)
    for file in () if originals_stay else originals.values():
        file.unlink()
    files(tmp_path / "s", kind, anew=True)
    mill.ingest(tmp_path / "s")
    assert splits(mill, column) == {key: some * (1 + originals_stay) for key, some in before.items()}


@pytest.mark.parametrize("ends", [("\n", "\r\n"), ("\r\n", "\n")])
@pytest.mark.parametrize("name", ["1.csv", "2.csv"])
def test_rows_with_other_line_ends_in_their_cells(mill, tmp_path, ends, name):
    table(tmp_path / "s/1.csv", ends[0])
    mill.ingest(tmp_path / "s")
    before = splits(mill, "text")
    table(tmp_path / "s" / name, ends[1])
    mill.ingest(tmp_path / "s")
    assert splits(mill, "text") == {key: some * int(name[0]) for key, some in before.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "model"), [("txt", "text"), ("wav", "audio")])
def test_evaluate_leaves_them_out(mill, tmp_path, kind, model):
    files(tmp_path / "s", kind, anew=False)
    mill.run(tmp_path / "s", train__model=model, train__epochs=1)
    files(tmp_path / "again", kind, anew=True)
    assert shardmill.flows.evaluate(mill.config(predict__inputs=[str(tmp_path / "again")]))["count"] == 12


def test_a_file_that_is_withdrawn_and_comes_back_edited_is_known_by_its_id(mill, tmp_path):
    def ingested(names):
        for n, name in names.items():
            write(tmp_path / f"s/f/{name}.txt", f"{text(n)} {name}")
        rows = (f"u{n},f/{name}.txt,{'ab'[n % 2]}\n" for n, name in names.items())
        write(tmp_path / "s/labels.csv", "uid,file,label\n" + "".join(rows))
        mill.ingest(tmp_path / "s", source__label="label", source__id="uid")
        return {record["uid"]: record["split"] for record in mill.records()}

    before = ingested({n: f"old{n}" for n in range(120)})
    for n in range(0, 120, 3):
        (tmp_path / f"s/f/old{n}.txt").unlink()
    ingested({n: f"old{n}" for n in range(120) if n % 3})
    assert ingested({n: f"{'old' if n % 3 else 'new'}{n}" for n in range(120)}) == before
