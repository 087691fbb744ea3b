"""What each item is: its label, and the record or withdrawn content that it was before."""
