import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from shardmill.audit import nearest


def test_few_points_get_their_exact_neighbours():
    points = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    distances, rows = NearestNeighbors(n_neighbors=10).fit(points).kneighbors()
    found = nearest.nearest(points)
    assert (found.rows == rows).all()
    np.testing.assert_allclose(found.distances, distances, rtol=1e-3)


def test_a_search_by_cells_finds_the_near_copies(monkeypatch):
    monkeypatch.setattr(nearest, "_EXACT_UP_TO", 1000)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8000, 32)).astype(np.float32)
    points[:200] = points[200:400] + rng.normal(0, 0.1, (200, 32))
    assert (nearest.nearest(points).rows[:200, 0] == np.arange(200, 400)).all()


def test_cells_far_from_the_origin_keep_their_small_distances(monkeypatch):
    monkeypatch.setattr(nearest, "_EXACT_UP_TO", 100)
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(2000, 6)) + rng.choice([-1000, 1000], (2000, 1))).astype(np.float32)
    points[:50] = points[50:100] + np.float32([0.02, 0, 0, 0, 0, 0])
    found = nearest.nearest(points)
    assert (found.rows[:50, 0] == np.arange(50, 100)).all()
    np.testing.assert_allclose(found.distances[:50, 0], 0.02, atol=0.005)


def test_a_point_with_few_others_has_only_those():
    found = nearest.nearest(np.float32([[0], [1], [3]]))
    assert found.rows.tolist() == [[1, 2] + [-1] * 8, [0, 2] + [-1] * 8, [1, 0] + [-1] * 8]
    assert found.distances[:, :2] == pytest.approx(np.array([[1, 3], [1, 2], [2, 3]]), abs=1e-4)
