"""The code that knows Prefect, besides the flows and tasks: its server, connection, dashboard, events and Dask."""
