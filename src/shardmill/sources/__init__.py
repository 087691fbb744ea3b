"""Sources: everything between a user's location and encoded bodies.

    fetch/, listing     make a location readable, and list its files
    recipe              takes the recipe that the user wrote or the dataset keeps, or has `guess/` make one
    assemble            obeys it: `selection` matches its patterns, `read/` makes rows, `join` joins them
    columns/            types the columns, and finds those that have roles

The result is a `Survey`: parts, and a reader for them. `base` defines those words.
"""
