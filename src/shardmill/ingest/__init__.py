"""From a source to a published version. The packages stand in the order of the flow, and import only earlier ones.

    read          list the source, and have workers check, hash and spool each item that was not read before
    match         give the items their labels, and recognise them as records of earlier versions
    corrections   apply the labels and exclusions that a user has written down
    checks        stop at a misread source, or at arrivals that are unlike the last version
    plan          give the items their splits, and cut the seeded order into shards
    write         have workers gather each shard from the spools, read it back and index it
    publish       commit the manifest

That is a global shuffle with sequential reads, and rejects are known before a split is cut. The planner sees only
arrays of hashes and offsets. `attempts` runs these steps, `scratch` has their working files, and `preview`, `starter`
and `erasure` serve `--dry-run`, `init` and `gc --erase`.
"""
