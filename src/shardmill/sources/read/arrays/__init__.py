"""Formats whose files hold raw images with their labels. Nothing is joined to them."""
