"""Settings: one pydantic model, and the order in which its values are found."""
