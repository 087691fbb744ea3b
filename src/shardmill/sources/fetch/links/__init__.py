"""Images behind a table's column of http(s) URLs: the format `urls`.

    `tables` finds the column, and joins the rows to one part for each link, with no request made.
    `downloads` fetches the links that no earlier ingest has read, through `client`, which `addresses` guards.
    `files` is where they lie in between, and the reader that takes them from there.

A link's query, user and password may be secrets. They are sent, and `names` gives what stands for it everywhere else.
"""
