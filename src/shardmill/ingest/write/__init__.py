"""The workers' two jobs for each new shard: `convert` writes it, and `validate` reads it back."""
