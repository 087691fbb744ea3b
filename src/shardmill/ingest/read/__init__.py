"""From a source to arrays of hashes, with the new bodies in spools. No part is read twice.

    source → scan → encode → receipts → items
              ├─ surveyor       looks into the parts, and remembers what it found
              ├─ last_version   what need not be spooled
              └─ fingerprints   the receipts of another machine

`gather` fetches bodies again, from wherever they lie, and `left_out` accounts for the inputs that give no item.
"""
