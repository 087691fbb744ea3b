"""How steps are run: in this process or in children, with their logs and progress passed back."""
