"""Commit a version, with its history, and with the fingerprint by which another machine finds it `unchanged`."""
