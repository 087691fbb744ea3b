"""A bundled slice of Fashion-MNIST, for `shardmill run` with no source."""
