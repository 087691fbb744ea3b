"""Linux on Arm lacks the SIMD scaler. What takes its place is compared with it here."""

import numpy as np
import pytest
from PIL import Image

from shardmill.feed import scaler
from shardmill.records import shrinking

pytestmark = pytest.mark.skipif(not shrinking.HAS_SIMD_SCALER, reason="there is no SIMD scaler to compare with")


def test_stored_pixels_are_the_same_without_the_simd_scaler(monkeypatch):
    random = np.random.default_rng(0)
    cases = [((500, 375), (341, 256)), ((64, 64), (32, 32)), ((3000, 2), (7, 1)), ((9, 1), (8, 1)), ((1, 9), (1, 3))]
    for sides in random.integers(1, 200, (300, 2)):
        cases.append((tuple(sides), tuple(random.integers(1, sides + 1).tolist())))
    for number, ((width, height), size) in enumerate(cases):
        image = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8)).convert(("RGB", "L")[number % 2])
        expected = shrinking.bicubic(image, size)
        with monkeypatch.context() as patch:
            patch.setattr(shrinking, "HAS_SIMD_SCALER", False)
            assert shrinking.bicubic(image, size) == expected, (image, size)


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("cut", [(0, 0, 90, 120, 32, 32), (10.5, 3.25, 40.75, 120 + 1e-13, 64, 48), (0, 0, 1, 1, 5, 5)])
def test_the_feeds_pixels_differ_only_by_rounding_without_it(monkeypatch, depth, cut):
    pixels, results = np.random.default_rng(0).integers(0, 256, (90, 120, depth), np.uint8), []
    for has_simd in (True, False):
        monkeypatch.setattr(scaler, "HAS_SIMD_SCALER", has_simd)
        one = scaler.new_scaler()
        one.source(pixels.shape)[...] = pixels
        results.append(one.scaled(*cut).astype(int))
    np.testing.assert_allclose(*results, atol=1, rtol=0, strict=True)
