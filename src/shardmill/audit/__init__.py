"""Find what is wrong with a version's records: suspect labels, near-duplicates and outliers.

    records ─ columns, images ─→ vectors ─┬─ judges ─────→ suspect labels ─┬─→ JSON, page and CSV
                                          └─ neighbours ─→ copies, outliers ┘

`examine` does that for a whole version, and `review` for the records that a retrain has gained. Both run in a worker,
so that the flow's own process does not import scikit-learn.
"""
