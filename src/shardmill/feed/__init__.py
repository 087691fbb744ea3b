"""The feed: read (threads) → check → shuffle → batch.

`order` says, from the seed alone, which records make up each window of an epoch. `windows` has reader
threads fetch, check and decode them, a few windows ahead. `tensors` and `feed` hand them to `tf.data`.
"""
