"""The first pass over a table: the evidence of each part, and what that shows about its files and its tags."""
