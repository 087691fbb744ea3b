"""The store: the only package that knows whether a location is a disk or S3."""
