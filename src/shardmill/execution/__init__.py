"""Where work runs: child processes, retries, and the logs and progress that come back from them."""
