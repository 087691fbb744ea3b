"""Sources with columns: delimited and aligned text, JSON, Parquet, workbooks, TFRecords and users' own classes.

`survey` goes through these in order:

    formats/    each yields `frames` of untyped or natively typed columns; `layout/` finds a file's header for them
    wrappers/   change the frames of another format
    weigh/      the first pass: the readings that fit every cell of a column, among which `columns/` chooses
    encode/     the second pass: convert the cells, and encode the rows

`parsed` makes both passes over frames that are parsed once.
"""
