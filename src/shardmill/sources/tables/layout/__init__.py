"""Where the table is within a file: its sheet, its delimiter and quotes, its header, and rows that are no data."""
