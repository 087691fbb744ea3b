"""The feed: read → check → shuffle → cut into batches → decode, scale and augment. It is all NumPy, on threads.

`order` and `partitions` say, from the seed alone, which records make up each window of an epoch. `windows` has
reader threads fetch, check and parse them, a few windows ahead. `feed` cuts those into batches, which the
modality's `Batcher` fills: `images`, `audio` or `columns`. `tf_data` and `pytorch` are adapters on the result.
"""
