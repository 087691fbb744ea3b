"""What the tests and the benchmarks share: sample data, and real servers on loopback."""
