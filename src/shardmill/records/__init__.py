"""The bytes of records and shards, built and read a column at a time, without TensorFlow.

A record is a `tf.train.Example` whose features stand in a fixed order: the *body* (what the item
holds), then `source` and `label`. A body therefore stays the same bytes when its item is moved or
relabelled, and can be copied from shard to shard.
"""
