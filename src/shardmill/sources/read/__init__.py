"""One file for each format. A reader obeys its entry of the recipe, and guesses nothing about the source."""
