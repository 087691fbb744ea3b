"""Decide the next version, and the jobs that write it. `planner` takes these steps:

appending   narrow the work to the records that an append touches
outline     which items the version holds, with which labels, in which `splits`
cut         which shards stay, and a `shard_job` for each of the others
tiles       bound those jobs' reads, where there are very many spools
"""
