"""What one request may ask, and how much may wait."""

BODY_BYTES, BODY_SECONDS = 32 << 20, 60
ITEMS, EXPLAINED_ITEMS = 10_000, 100
SHAPES_OF_ROWS = 100
"""Rows with other columns, or with a cell of another type, are read apart, and each such reading takes time."""
WAITING_REQUESTS, WAITING_BYTES = 256, 256 << 20
