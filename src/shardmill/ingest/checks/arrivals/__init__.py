"""Check what has arrived on its own, against the last version. In the whole, any change would be diluted.

    sample ─┬─ columns   another unit, an emptied or renamed column, values spelled another way
            ├─ classes   new classes that are no real ones, and rows of a single class
            └─ files     copies, and files whose label has another name
                  ↓
               consent   stop, or take the changes that a person has accepted

Drift, growth and a real new class are no changes.
"""
