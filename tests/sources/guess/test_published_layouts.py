"""One set of photos, published in three ways, from the source to the store."""

import json

import pytest
from support.surveys import lay_out, photo, table, write_tar

from shardmill.storage.locations import open_folder

KINDS = ("daisy", "rose", "tulip")
PHOTOS = [(f"p{n:02}", KINDS[n % 3], photo(str(n))) for n in range(30)]


def competition(folder):
    files = {f"train/{name}.png": data for name, _, data in PHOTOS}
    files["labels.csv"] = table("id,kind", [(name, kind) for name, kind, _ in PHOTOS])
    files["sample_submission.csv"] = table("id,kind", [(f"t{n}", "daisy") for n in range(4)])
    return lay_out(folder, [f"test/t{n}.png" for n in range(4)], files)


def hugging_face(folder):
    rows = [json.dumps({"file_name": f"{name}.png", "label": kind}) for name, kind, _ in PHOTOS]
    files = {f"train/{name}.png": data for name, _, data in PHOTOS}
    return lay_out(folder, files=files | {"train/metadata.jsonl": "\n".join(rows)})


def webdataset(folder):
    for shard in range(3):
        members = {}
        for name, kind, data in PHOTOS[shard * 10 : shard * 10 + 10]:
            members |= {f"{name}.png": data, f"{name}.cls": str(KINDS.index(kind))}
        write_tar(folder / f"flowers-{shard:06}.tar", members)
    return lay_out(folder, files={"classes.txt": "\n".join(KINDS)})


@pytest.mark.parametrize("publish", [competition, hugging_face, webdataset])
def test_each_layout_gives_the_same_labelled_records(mill, tmp_path, publish):
    result = mill.ingest(publish(tmp_path / "source"))
    labelled = [record for record in mill.records() if record["split"] != "unlabelled"]
    stored = sorted((record["image"], result["classes"][record["label"]]) for record in labelled)
    assert stored == sorted((data, kind) for _, kind, data in PHOTOS)
    counts = {split: found["records"] for split, found in result["splits"].items()}
    assert counts == {"train": 24, "validation": 3, "test": 3} | ({"unlabelled": 4} if publish is competition else {})
    assert not mill.ingest(tmp_path / "source")["changed"]


@pytest.mark.slow
def test_tars_are_read_where_they_lie_in_s3(s3_mill, tmp_path):
    source = open_folder(f"{s3_mill.store}-source")
    for file in webdataset(tmp_path / "source").iterdir():
        source.write(file.name, file.read_bytes())
    classes = s3_mill.ingest(source.url())["classes"]
    stored = sorted((record["image"], classes[record["label"]]) for record in s3_mill.records())
    assert stored == sorted((data, kind) for _, kind, data in PHOTOS)


def test_an_edited_row_converts_its_image_alone_and_keeps_its_split(mill, tmp_path):
    def publish(edited):
        rows = [(name, kind, n + 100 * (n == edited)) for n, (name, kind, _) in enumerate(PHOTOS)]
        files = {f"images/{name}.png": data for name, _, data in PHOTOS}
        return lay_out(tmp_path / "source", files=files | {"labels.csv": table("id,label,age", rows)})

    mill.ingest(publish(edited=None))
    before = {record["source"]: record["split"] for record in mill.records()}
    assert mill.ingest(publish(edited=7))["converted"] == 1
    after = mill.records()
    assert {record["source"]: record["split"] for record in after} == before
    assert sorted(record["age"] for record in after) == [*range(7), *range(8, 30), 107]
