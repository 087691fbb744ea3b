"""`shardmill ui`."""

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.options import Options, address, command
from shardmill.cli.summaries import deployed


@command()
@address
def ui(options: Options, host: str, port: int) -> None:
    """Start the Prefect dashboard, which shows the earlier local runs."""
    quieten_prefect()
    from shardmill.deployments.serve import show_dashboard

    show_dashboard(host, port, lambda result: options.print(result, deployed))
