"""From a source to a published version. Each step has a module, and a task of the same name.

    scan      list the source, detect its format, and find the parts that were not read before
    encode    (workers) check and encode each new item once, and spool the bodies in a seeded order
    plan      match the items with the last version, give them splits, and cut that order into shards
    write     (workers) gather a shard's bodies, which lie side by side in each spool, and add the labels
    validate  (workers) read the shard back, check it and index it
    publish   commit the manifest

That is a global shuffle with sequential reads, and rejects are known before a split is cut. The planner sees only
arrays of hashes and offsets.
"""
