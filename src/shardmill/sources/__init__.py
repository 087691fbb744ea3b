"""Sources: everything between a user's location and encoded bodies.

`fetch` makes a location readable, `listing` lists it, and `detect` chooses a format. A format is one
module with a `survey` function, which cuts the source into parts and returns a reader for them.
`base` defines those words.
"""
