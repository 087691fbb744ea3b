"""Running unattended: register a dataset's deployments, with their schedule and triggers, and serve them."""
