"""The default backbone on real photos, among which wrong labels, altered copies and strangers are planted."""

import random
import shutil

import pytest
from PIL import Image
from support.data import REAL, write

import shardmill

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not REAL.exists(), reason="the real datasets are not here")]


def altered(photo, way):
    """Cropped, halved, both, or neither. The copy is recompressed as it is saved."""
    image = Image.open(photo).convert("RGB")
    if way & 1:
        image = image.crop((0.07 * image.width, 0.02 * image.height, 0.95 * image.width, 0.9 * image.height))
    return image.resize((image.width // 2, image.height // 2)) if way & 2 else image


def test_wrong_labels_copies_and_strangers_are_found_among_the_flowers(mill, tmp_path):
    rng, folder = random.Random(0), tmp_path / "flowers"
    photos = rng.sample(sorted((REAL / "flowers").glob("*/*.jpg")), 600)
    classes, wrong, copies = sorted({photo.parent.name for photo in photos}), set(), []
    for at, photo in enumerate(photos):
        name = f"{photo.parent.name}/{photo.name}"
        if at < 30:
            name = f"{rng.choice([one for one in classes if one != photo.parent.name])}/wrong-{at}.jpg"
            wrong.add(name)
        write(folder / name, photo.read_bytes())
        if at >= 580:
            copies.append({name, f"{photo.parent.name}/copy-{at}.jpg"})
            altered(photo, at % 4).save(folder / photo.parent.name / f"copy-{at}.jpg", quality=40)
    shutil.copy(min((REAL / "blood-cells/JPEGImages").iterdir()), folder / "roses/stranger.jpg")
    mill.ingest(folder)
    found = shardmill.flows.audit(mill.config())

    assert len(wrong & {one["source"] for one in found["suspect_labels"][:30]}) >= 24
    groups = [set(group["sources"]) for group in found["near_duplicates"]]
    assert sorted(map(sorted, groups)) == sorted(map(sorted, copies))
    assert "roses/stranger.jpg" in [one["source"] for one in found["outliers"]]
    assert len(found["outliers"]) < 30
