"""A database is fetched, as a URL is: one consistent read of it becomes a Parquet file in the cache.

    SQLite, PostgreSQL, MySQL  →  a `Database`'s batches  →  `snapshot`  →  the table's reader

So the server is asked once, however often the rows are then read, and no worker needs the password.
"""
