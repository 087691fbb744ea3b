"""Guess the recipe of a source."""
