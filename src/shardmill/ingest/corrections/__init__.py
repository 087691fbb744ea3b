"""New labels and exclusions that a user has written into an audit's CSV. The source is never touched.

marks      how a row names its item, and finds it again
sheet      the rows of an edited file
standing   the corrections that a dataset keeps, and that every later ingest applies
apply      all of these, on the items of one ingest
"""
