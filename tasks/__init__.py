"""Prefect's side of running steps: tasks with retries, logs, artifacts, events, and the server to talk to."""
