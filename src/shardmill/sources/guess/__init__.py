"""Guess a source's recipe, and prove the guess. This runs at a dataset's first ingest, and never after.

    census                                  the files, in groups of one folder and extension
    layouts                                 tries the layouts in order
    folders, lists, sidecars, boxes, ...    one file for each layout: a census → a `Guess`, or nothing
    tree, names, partners                   what folders, names and matching files suggest
    covering                                the most general patterns that still take just the right files
    proof                                   what a guess leaves unexplained

A guess with doubts is only a draft: the ingest stops, and shows it.
"""
