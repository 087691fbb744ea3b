"""`python -m shardmill`."""

from shardmill.cli import main

main()
