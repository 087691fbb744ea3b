"""Use a trained model.

    raw_input ───┐                                  ┌─ output: CSV, JSON or Parquet
                 ├─ items ─ predictor ─ answers ────┼─ submission
    stored_input ┘                                  └─ run_diff

The training process writes the answers to a file as it goes, and its parent reads them back a batch at a time, so
neither holds them all. `load_model` runs the predictor in the caller's own process.
"""
