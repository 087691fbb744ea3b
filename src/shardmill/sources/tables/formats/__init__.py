"""One file for each way to keep a table. `registry` tells which of them a file has."""
