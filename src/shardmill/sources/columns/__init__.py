"""Typing: weigh the cells of a column, choose how it is read, and convert it."""
