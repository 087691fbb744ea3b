import numpy as np
from sklearn.neighbors import NearestNeighbors

from shardmill.audit import neighbours


def test_few_points_get_their_exact_neighbours():
    points = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    distances, rows = NearestNeighbors(n_neighbors=10).fit(points).kneighbors()
    found = neighbours.nearest(points)
    assert (found.rows == rows).all()
    np.testing.assert_allclose(found.distances, distances, rtol=1e-3)


def test_a_search_by_cells_finds_the_near_copies(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 1000)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8000, 32)).astype(np.float32)
    points[:200] = points[200:400] + rng.normal(0, 0.1, (200, 32))
    assert (neighbours.nearest(points).rows[:200, 0] == np.arange(200, 400)).all()
