"""Fit a model: by `loop`, on batches from `feeding` or `head`, or else in `one_call`. `calibration` follows either."""
