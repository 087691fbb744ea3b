"""Sources with columns: delimited text, JSON Lines, Parquet, TFRecords and users' own classes.

Each format only yields *frames* of untyped or natively typed columns. The rest is shared, and takes
two passes: `evidence` finds the readings that fit every cell of a column, `columns` chooses among
them, and `reader` converts the cells and encodes them.
"""
