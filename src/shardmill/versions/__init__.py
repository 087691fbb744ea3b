"""Published versions: open, describe, compare, verify and export them."""
