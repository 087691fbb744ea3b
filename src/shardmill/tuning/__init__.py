"""A search for better train settings. Trials are scored and thrown away, and only the winner becomes a run."""
