"""A step of your own between the file and the records: leave out refunds, and make two columns of others.

shardmill ingest orders.csv --label returned --set source.transform=tidy_rows:tidy
"""

import pyarrow as pa
import pyarrow.compute as pc


def tidy(orders: pa.Table) -> pa.Table:
    """It gets some rows at a time, with numbers and dates as such, so it must judge each row alone."""
    orders = orders.filter(pc.field("quantity") > 0)
    unit_price = pc.round(pc.divide(orders["total"].cast(pa.float64()), orders["quantity"]), 2)
    orders = orders.append_column("unit_price", unit_price)
    orders = orders.append_column("weekday", pc.day_of_week(orders["ordered"]))
    return orders.drop_columns("email")
