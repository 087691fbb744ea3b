"""Images behind a table's column of http(s) URLs: the format `urls`.

    `read/links` gives one part for each link, with no request made.
    `downloads` fetches the links that no earlier ingest has read, through `client`, which `addresses` guards.
    `files` is where they lie in between, and the reader that takes them from there.

A link's query, user and password may be secrets. They are sent, and `read/link_names` stands for them elsewhere.
"""
