"""Watch a model in use: is what it sees like what it learnt from, and how well is it doing?

measures    a few figures of each item: its columns, its pixels or features, and the answer
reference   how each measure is spread over some of the run's own records
drift       counts items into the reference's bins, and says where the two differ
summaries   what is kept of a day's work, with no value of any item
report      the plots of those, for the models page
"""
