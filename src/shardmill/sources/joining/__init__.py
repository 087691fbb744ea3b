"""From the rows of a recipe's entries to records.

join, keys, named_files                     give each record its row of every later entry
file_records, file_labels, file_details     give the records that hold files their label, split and columns
"""
