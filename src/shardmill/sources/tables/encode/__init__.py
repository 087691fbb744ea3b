"""The second pass over a table: its frames become encoded rows."""
