"""Records that hold several files, in the feed and in the commands."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image
from support.data import encoded, write
from support.servers import ROOT
from support.sounds import sound_file, tone
from support.surveys import table

from shardmill.errors import ConfigError

COUNT = 12
WHOLE = {"split__validation": 0, "split__test": 0}


def ingest_files(mill, tmp_path, files):
    """`files` maps a name to its kind and each record's file, or None. Record n has the column n, and a label."""
    source, extensions = tmp_path / "source", {"image": "png", "mask": "png", "audio": "wav", "text": "txt"}
    recipe = [{"files": "rows.csv", "as": "table"}]
    for name, (kind, contents) in sorted(files.items(), key=lambda one: None in one[1][1]):  # The first must be whole.
        recipe.append({"files": f"{name}/{{n}}.{extensions[kind]}", "as": kind, "name": name})
        for n, data in enumerate(contents):
            if data is not None:
                write(source / name / f"{n}.{extensions[kind]}", data)
    write(source / "rows.csv", table("n,label", [(n, "ab"[n % 2]) for n in range(COUNT)]))
    with pytest.MonkeyPatch.context() as patched:
        if any(None in contents for _, contents in files.values()):  # Only held-out records may lack a file.
            patched.setattr("shardmill.sources.joining.file_records._FileRecords._require_file", lambda *_: None)
        mill.ingest(source, source__read=recipe, **WHOLE)
    return mill.open()


def noise(n, *shape, below=256):
    return np.random.default_rng([n, *shape]).integers(0, below, shape, np.uint8)


def pngs(*shape, below=256):
    return [encoded(noise(n, *shape, below=below)) for n in range(COUNT)]


def wav(samples, rate=8000):
    soundfile.write(out := io.BytesIO(), samples, rate, "PCM_16", format="WAV")
    return out.getvalue()


def only_batch(data, *columns, **arguments):
    """All records, in the order of n."""
    ((inputs, _),) = data.batches("train", COUNT, columns=["n", *columns], **arguments)
    return {name: array[np.argsort(inputs["n"])] for name, array in inputs.items()}


@pytest.fixture
def pairs(mill, tmp_path):
    high = [None, *pngs(16, 24, 3)[1:]]
    return ingest_files(mill, tmp_path, {"low": ("image", pngs(4, 6)), "high": ("image", high)})


def test_a_pair_comes_decoded_at_its_own_sizes_and_a_missing_file_is_marked(pairs):
    batch = only_batch(pairs, "low", "high")
    assert batch["low"].tolist() == [noise(n, 4, 6)[..., None].tolist() for n in range(COUNT)]
    assert batch["high"][1:].tolist() == [noise(n, 16, 24, 3).tolist() for n in range(1, COUNT)]
    assert (batch["high"][0].max(), batch["high/missing"].tolist()) == (0, [True] + [False] * (COUNT - 1))
    assert "low/missing" not in batch
    assert only_batch(pairs, "low")["high"][1] == pngs(16, 24, 3)[1]


def test_tensorflow_gets_the_same_batches_with_their_shapes(pairs):
    arguments = {"batch_size": 5, "columns": ["low", "high"], "image_size": (8, 10)}
    assert pairs.feed(**arguments).element_spec[0]["high"].shape.as_list() == [None, 8, 10, 3]
    for (ours, _), (theirs, _) in zip(pairs.batches(**arguments), pairs.feed(**arguments), strict=True):
        assert {name: array.tolist() for name, array in ours.items()} == {
            name: tensor.numpy().tolist() for name, tensor in theirs.items()
        }


@pytest.mark.slow
def test_pytorch_gets_tensors_from_a_loaders_workers(pairs, mill, needs):
    needs((ROOT / ".tools/torch/torch").exists(), "torch")
    script = f"""
import shardmill, torch
batches = shardmill.open_dataset("d", {mill.store!r}).torch(batch_size=6, columns=["high"])
for inputs, _ in torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1):
    print(inputs["high"].dtype, *inputs["high"].shape, inputs["high/missing"].dtype)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / ".tools/torch")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "torch.uint8 6 16 24 3 torch.bool\n" * 2, done.stderr


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_further_images_and_masks_are_cut_as_the_main_image_is(mill, tmp_path, format):
    photos = [encoded(noise(n, 24, 36, 3), format) for n in range(COUNT)]
    masks = [None, *pngs(24, 36, below=4)[1:]]
    data = ingest_files(
        mill, tmp_path, {"image": ("image", photos), "twin": ("image", photos), "drawn": ("mask", masks)}
    )
    batch = only_batch(data, "twin", "drawn", image_size=8)
    assert np.array_equal(batch["twin"], batch["image"])
    assert batch["drawn"][1:].tolist() == [noise(n, 24, 36, below=4)[1::3, 7:30:3].tolist() for n in range(1, COUNT)]
    assert batch["drawn"][0].min() == 255

    recoloured = only_batch(data, "twin", image_size=8, augment=["colour"])
    assert np.array_equal(recoloured["twin"], batch["twin"])
    assert not np.array_equal(recoloured["image"], batch["image"])
    for kind in ("flip", "crop", "resized_crop"):
        with pytest.raises(ConfigError, match=f"'{kind}' would move the main image and not 'drawn'"):
            data.batches(columns=["drawn"], augment=[kind])


def test_beside_a_padded_image_they_are_padded_too(mill, tmp_path, monkeypatch):
    photos, masks = pngs(24, 48, 3), pngs(24, 48, below=4)
    data = ingest_files(
        mill, tmp_path, {"image": ("image", photos), "twin": ("image", photos), "drawn": ("mask", masks)}
    )
    monkeypatch.setattr("shardmill.feed.images.scaling_for", lambda manifest: "pad")
    batch = only_batch(data, "twin", "drawn", image_size=16)
    assert np.array_equal(batch["twin"], batch["image"])
    assert batch["drawn"][0, :8].tolist() == noise(0, 24, 48, below=4)[1::3, 1::3].tolist()
    assert batch["drawn"][:, 8:].min() == 255


@pytest.mark.parametrize("uneven", ["image", "other"])
def test_sizes_that_differ_need_an_image_size(mill, tmp_path, uneven):
    files = {name: ("image", pngs(8, 8, 3)) for name in ("image", "other")}
    files[uneven][1][5] = encoded(Image.new("L", (9, 12)))
    data = ingest_files(mill, tmp_path, files)
    with pytest.raises(ConfigError, match=r"differ in size.*image_size=224"):
        data.batches(columns=["other"])
    assert only_batch(data, "other", image_size=224)["other"].shape == (COUNT, 224, 224, 3)


def test_a_size_that_differs_beyond_the_first_records_stops_the_feed_too(mill, tmp_path, monkeypatch):
    data = ingest_files(mill, tmp_path, {"low": ("image", pngs(4, 4)), "high": ("image", pngs(8, 8))})
    monkeypatch.setattr("shardmill.feed.named_files._sample", lambda *_: ((8, 9, 1),))
    with pytest.raises(ConfigError, match=r"such as \(8, 9\) and \(8, 8\)"):
        only_batch(data, "high")


def test_recordings_come_as_waveforms_and_texts_as_strings(mill, tmp_path):
    clean = [None, wav(np.full(800, 0.5), 16000), *(wav(np.full(10 * n, n / 16)) for n in range(2, COUNT))]
    said = [f"take {n}" for n in range(COUNT)]
    files = {"clean": ("audio", clean), "noisy": ("audio", clean[::-1]), "said": ("text", said)}
    batch = only_batch(ingest_files(mill, tmp_path, files), "clean")
    assert (batch["clean"].dtype, batch["clean"].shape) == (np.float32, (COUNT, 400))
    assert batch["clean"][4].tolist() == [0.25] * 40 + [0] * 360
    assert batch["clean"][1, 200] == pytest.approx(0.5, abs=0.01)
    assert (batch["clean"][0].any(), batch["clean/missing"][0], batch["said"][3]) == (False, True, b"take 3")


def test_a_further_recording_has_the_rate_and_length_of_the_main_one(mill, tmp_path):
    noisy = [wav(np.full(100 + n, 0.25)) for n in range(COUNT)]
    data = ingest_files(
        mill, tmp_path, {"audio": ("audio", noisy), "clean": ("audio", [wav(np.zeros(200), 16000)] * COUNT)}
    )
    shapes = {(x["audio"].shape, x["clean"].shape) for x, _ in data.batches(batch_size=1, columns=["clean"])}
    assert shapes == {((1, 111), (1, 111))}


def test_the_commands_work_on_pairs_and_the_audit_says_what_it_cannot_see(pairs, mill):
    assert {record["low"] for record in pairs.records("train")} == set(pngs(4, 6))
    assert {"low", "high"} <= mill.cli("head", "d")["records"][0].keys()
    assert mill.cli("diff", "d@1", "d@1")["changed"] == 0
    assert mill.cli("export", "d", "out")["splits"]["train"]["records"] == COUNT
    checks = mill.cli("audit", "d", "--direct")["checks"]
    assert checks["suspect_labels"] == {"done": False, "detail": "the audit cannot look into the files in low, high"}


def test_no_built_in_model_reads_files_of_different_kinds(mill, tmp_path):
    for at in range(20):
        write(tmp_path / f"s/{'ab'[at % 2]}/{at}.png", encoded(np.full((8, 8), at, np.uint8)))
        write(tmp_path / f"s/sounds/{at}.wav", sound_file(tone(300 + at)))
    entries = [{"files": "{label}/{id}.png", "as": "image", "name": "seen"}]
    mill.ingest(tmp_path / "s", source__read=[*entries, {"files": "sounds/{id}.wav", "as": "audio", "name": "heard"}])
    with pytest.raises(ConfigError, match="No built-in model reads seen, heard"):
        mill.train()
