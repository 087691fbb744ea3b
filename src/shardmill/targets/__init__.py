"""What is predicted from a record: a class, or a number."""
