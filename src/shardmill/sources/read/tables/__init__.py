"""Sources with columns: delimited and aligned text, JSON, Parquet, workbooks, TFRecords and users' own classes.

A format (`frames`, `registry`) only yields *frames* of untyped or natively typed columns. `partitions` and
`transform` wrap a format, and change its frames. The rest is shared, and `survey` calls it in order:

    files      which of the source's files make the table
    evidence   the first pass: the readings that fit every cell of a column
    columns    the choice among those readings
    roles      which columns are the label, the split and the time
    reader     the second pass: convert the cells (`cells`), and encode the rows
    parsed     both passes over frames that are parsed once
"""
