"""What a run keeps in its folder, and the claim that lets one process write there."""
