"""The store: the only package that knows whether a location is a disk, S3 or another service."""
