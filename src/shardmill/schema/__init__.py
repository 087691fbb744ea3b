"""What data and settings look like: features, layouts, splits and typed settings. It reads and writes nothing."""
