"""From a source to a published version. `steps` is the whole story; each step has a module.

Workers read every new item once (`scan`): they check it, encode its body, and spool the bodies in a
seeded order. The planner then sees only arrays of hashes and offsets. It compares them with the last
version, assigns splits and cuts the seeded order into units. A unit (`units`) gathers its bodies, which
lie side by side in each spool, adds the labels and writes one shard. That is a global shuffle with
sequential reads, and rejects are known before a split is cut.
"""
