"""Sources: everything between a user's location and encoded bodies.

    fetch/      makes a location readable
    recipe      takes the recipe that the user wrote or the dataset keeps, or has `guess/` make one
    assemble    obeys it: `read/` makes each entry into rows, and `joining/` joins them into records

They stand on `tables/` and `media/`, which parse and encode; `columns/`, which types cells; and `files/`, which lists,
matches and opens. The result is a `Survey`: parts, and a reader for them. `base` defines those words.
"""
