"""The feed: read (threads) → check → shuffle → batch.

`order` says, from the seed alone, which records make up each window of an epoch. `windows` has reader
threads fetch, check and decode them, a few windows ahead. `feed` hands them to `tf.data`, through the
modality's `Batcher`: `photos`, `raw_images` or `columns`.
"""
