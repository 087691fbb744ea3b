"""What a run begins with: its checkpoint or warm start, and the card of its model."""
