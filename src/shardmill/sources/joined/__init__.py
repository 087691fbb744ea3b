"""Files with facts beside them: one join, wherever the facts are kept.

    labels.csv, metadata.jsonl, train.txt   `tables`      ┐
    a.jpg with a.cls, a.txt or a.json       `sidecars`    ├─ Facts ── `join` ── a part for each row, with its label,
    the same inside tars                    `webdataset`  ┘                     its split and its other columns

A *key* is the cell that names a row's file, and `keys` finds that file. `roles` chooses the label's column, `rows`
puts several tables' rows together, and `columns` encodes the rest, which the files' reader appends to each body.
`questions` finds the files that a competition leaves unlabelled.
`choice` says whether a source is a join at all. Another kind of annotation needs only to be read into `Facts`.
"""
