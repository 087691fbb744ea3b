"""SQLite, and a real PostgreSQL and MariaDB."""

import contextlib
import sqlite3
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from support import databases
from support.data import write

from shardmill import Config
from shardmill.config.resolve import dataset_name
from shardmill.errors import ConfigError, DataError
from shardmill.schema import secrets
from shardmill.storage.store import Store


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        started = {}
        yield (
            lambda kind: started.get(kind) or started.setdefault(kind, stack.enter_context(getattr(databases, kind)()))
        )


@pytest.fixture(params=["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("postgresql", "mariadb"))])
def database(request, tmp_path, servers, needs):
    if (kind := request.param) == "sqlite":
        link = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
        link.execute("PRAGMA journal_mode = WAL")  # It stays open, so the rows stay in the log.
        yield SimpleNamespace(kind=kind, url=str(tmp_path / "shop.db"), run=lambda *all: list(map(link.execute, all)))
        link.close()
        return
    needs(databases.postgresql_programs() if kind == "postgresql" else databases.mariadb_program(), f"Debian's {kind}")
    server = servers(kind)
    name = server.new_database()
    yield SimpleNamespace(
        kind=kind, url=server.url(name), bare=server.url(name, None), run=lambda *all: server.run(name, *all)
    )


def customers(numbers):
    rows = ", ".join(f"({n * 1000 + n % 7}, {n}, {n % 9 + 0.5}, '{'ab'[n % 2]}')" for n in numbers)
    return f"INSERT INTO customers VALUES {rows}"


CUSTOMERS = "CREATE TABLE customers (person integer PRIMARY KEY, changed integer, spent real, label varchar(9))"


def test_the_types_are_kept(mill, database):
    zoned = {"sqlite": "DATETIME", "postgresql": "timestamptz", "mariadb": "TIMESTAMP NULL"}[database.kind]
    in_tokyo = "2024-03-01 09:00:00" + "+09:00" * (database.kind != "mariadb")
    database.run(
        f"CREATE TABLE t (n bigint, price decimal(12, 2), paid boolean, seen {zoned}, born date, zip varchar(9))",
        f"INSERT INTO t VALUES (9007199254740993, 1234567.89, true, '{in_tokyo}', '1969-12-31', '00123')",
        "INSERT INTO t VALUES (NULL, NULL, NULL, NULL, NULL, NULL), (1, 0.1, false, NULL, NULL, 'NA 東')",
    )
    mill.ingest(database.url)
    rows = {row["n"]: row for row in mill.records()}
    first, moment = rows[9007199254740993], datetime(2024, 3, 1, tzinfo=UTC).timestamp() * 1e6
    assert [first[name] for name in ("price", "paid", "seen", "born", "zip")] == [
        1234567.89,
        1,
        moment,
        -86400e6,
        "00123",
    ]
    assert (rows[1]["paid"], rows[1]["zip"], set(rows[None].values()) - {rows[None]["split"]}) == (0, "NA 東", {None})
    assert Store(mill.store).version("d")[1].layout.body[2].type == "bool"


def test_only_changes_are_converted_and_a_key_keeps_its_split(mill, database):
    database.run(CUSTOMERS, customers(range(50)))
    assert mill.ingest(database.url)["changed"]
    before = {row["person"]: row["split"] for row in mill.records()}
    assert not mill.ingest(database.url)["changed"]
    database.run(customers(range(50, 90)), "UPDATE customers SET spent = spent + 0.25 WHERE changed < 20")
    assert mill.ingest(database.url)["converted"] == 60
    after = {row["person"]: row["split"] for row in mill.records()}
    assert len(after) == 90 and before.items() <= after.items()


def test_the_order_of_the_rows_changes_nothing_and_a_query_is_remembered(mill, database):
    database.run(CUSTOMERS, customers(range(60)), "CREATE TABLE notes (note text)")
    with pytest.raises(ConfigError, match="source.query.*customers, notes"):
        mill.ingest(database.url)
    query = "SELECT changed, label FROM customers WHERE changed < 40 ORDER BY changed"
    mill.ingest(database.url, source__query=f"{query};")
    assert not mill.ingest(database.url, source__query=f"{query} DESC -- the last first")["changed"]
    assert not mill.ingest(database.url)["changed"] and len(mill.records()) == 40
    mill.ingest(database.url, name="e", source__query="customers")
    assert len(mill.records("e")) == 60


def test_a_cursor_fetches_new_and_touched_rows_and_misses_other_edits_until_a_rebuild(mill, database):
    def stored():
        return {row["person"] // 1000: row["spent"] for row in mill.records()}

    database.run(CUSTOMERS, customers(range(50)))
    mill.ingest(database.url, source__cursor="Changed")
    database.run(
        customers(range(50, 55)),
        "INSERT INTO customers VALUES (77000, 49, 7.25, 'a'), (88000, NULL, 8.25, 'b')",
        "UPDATE customers SET spent = 1.25, changed = 60 WHERE person = 1001",
        "UPDATE customers SET spent = 2.25 WHERE person = 2002",
    )
    mill.ingest(database.url)
    assert (len(mill.records()), [stored()[n] for n in (1, 2, 3, 77, 88)]) == (57, [1.25, 2.5, 3.5, 7.25, 8.25])
    assert not mill.ingest(database.url)["changed"]
    mill.ingest(database.url, ingest__rebuild=True)
    assert (len(stored()), stored()[2]) == (57, 2.25)


def test_a_cursor_misses_no_row_that_is_deleted_late_or_behind_a_slip(mill, database):
    def stored():
        mill.ingest(database.url, source__cursor="changed")
        return {row["person"] // 1000 for row in mill.records()}

    database.run(CUSTOMERS, customers([*range(20), *range(21, 50)]))
    stored()
    database.run(customers([20]))
    assert stored() == set(range(50))
    database.run("DELETE FROM customers WHERE changed = 0", "UPDATE customers SET changed = 4900 WHERE changed = 49")
    assert stored() == set(range(1, 50))
    database.run(customers(range(50, 55)))
    assert stored() == set(range(1, 55))


def test_a_key_of_two_columns_and_a_cursor_of_times(mill, database):
    kind = "timestamp" if database.kind == "postgresql" else "datetime"
    rows = ", ".join(f"({n // 3}, {n % 3}, '2024-01-{n + 1:02} 10:00:00', {n})" for n in range(24))
    database.run(
        f"CREATE TABLE t (bill int, line int, seen {kind}, n int, PRIMARY KEY (bill, line))",
        f"INSERT INTO t VALUES {rows}",
    )
    assert mill.ingest(database.url, source__cursor="seen")["changed"]
    database.run("UPDATE t SET n = 20, seen = '2024-01-24 10:00:01' WHERE bill = 0 AND line = 1")
    mill.ingest(database.url)
    found = {row["bill+line"]: row["n"] for row in mill.records()}
    assert (len(mill.records()), found["0 + 1"], Store(mill.store).version("d")[1].reading.id) == (24, 20, "bill+line")


@pytest.mark.parametrize("query", ["DELETE FROM customers", "SELECT 1; DROP TABLE customers", "DROP TABLE customers"])
def test_a_query_cannot_write(mill, database, query):
    database.run(CUSTOMERS, customers(range(20)))
    with pytest.raises(DataError, match="cannot be read"):
        mill.ingest(database.url, source__query=query)
    mill.ingest(database.url)
    assert len(mill.records()) == 20


def test_the_password_is_never_stored_and_may_come_from_the_environment(mill, database, monkeypatch):
    if database.kind == "sqlite":
        pytest.skip("SQLite has no password")
    database.run(CUSTOMERS, customers(range(20)))
    done = subprocess.run(mill.command("ingest", database.url, "--direct"), capture_output=True, check=True)
    written = [done.stdout, done.stderr, *(path.read_bytes() for path in Path(mill.store).rglob("*") if path.is_file())]
    assert not any(b"s3cret" in data for data in written)
    wrong = database.url.replace(quote(databases.PASSWORD, safe=""), "wr0ng")
    refused = subprocess.run(mill.command("ingest", wrong, "--direct", "--debug"), capture_output=True, text=True)
    assert refused.returncode and "password" in refused.stderr and "wr0ng" not in refused.stderr + refused.stdout
    monkeypatch.setenv("PGPASSWORD" if database.kind == "postgresql" else "MYSQL_PWD", databases.PASSWORD)
    assert not mill.cli("ingest", database.bare, "--direct", apart=True)["changed"]


@pytest.mark.slow
def test_a_model_labels_the_rows_of_a_query(mill, database):
    database.run(CUSTOMERS, customers(range(60)))
    mill.run(database.url, train__epochs=1)
    found = mill.predict(
        database.url, query="SELECT person, changed, spent FROM customers WHERE changed < 3 ORDER BY 1"
    )
    assert [one["id"] for one in found["predictions"]] == ["0", "1001", "2002"]
    assert "s3cret" not in str(found)


def test_postgresqls_own_types_are_read_as_it_prints_them(mill, servers, needs):
    needs(databases.postgresql_programs(), "Debian's postgresql")
    server = servers("postgresql")
    server.run(name := server.new_database(), "CREATE TYPE mood AS ENUM ('sad', 'glad')")
    cells = {
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "'glad'::mood": "glad",
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
        "'12.5'::money": 12.5,
        "interval '1 day 1 second'": 86401,
        "ARRAY[1.5, 2]": [1.5, 2],
    }
    mill.ingest(
        server.url(name), source__query="SELECT " + ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(cells))
    )
    assert [mill.records()[0][f"c{at}"] for at in range(len(cells))] == list(cells.values())
    with pytest.raises(DataError, match="id has numbers too long"):
        mill.ingest(server.url(name), name="e", source__query="SELECT 12345678901234567891 AS id")


def test_postgresqls_infinite_times_are_nulls_also_in_a_cursor(mill, servers, needs):
    needs(databases.postgresql_programs(), "Debian's postgresql")
    server = servers("postgresql")
    rows = "(1, 'infinity', '-infinity'), (2, '-infinity', 'infinity'), (3, '1970-01-02', '1970-01-01 00:00:01')"
    table = "CREATE TABLE t (n int PRIMARY KEY, until date, seen timestamp)"
    server.run(name := server.new_database(), table, f"INSERT INTO t VALUES {rows}")
    for _ in range(2):
        mill.ingest(server.url(name), source__cursor="seen")
        found = {row["n"]: (row["until"], row["seen"]) for row in mill.records()}
        assert found == {1: (None, None), 2: (None, None), 3: (86400e6, 1e6)}


def test_an_erasure_takes_the_snapshot_from_the_cache(mill, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript(f"{CUSTOMERS}; {customers(range(20))}")
    mill.ingest(tmp_path / "a.db", source__cursor="changed")
    assert list(tmp_path.glob("cache/**/rows.parquet"))
    mill.cli("gc", "d", "--erase")
    assert not list(tmp_path.glob("cache/**/rows.parquet"))


def test_a_word_among_sqlites_numbers_is_named(mill, tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript("CREATE TABLE t (age integer); INSERT INTO t VALUES (1), (''), ('old')")
    with pytest.raises(DataError, match="The column age has a value.*old"):
        mill.ingest(tmp_path / "a.db")


CLASS = """
import pyarrow as pa, shardmill

class Api(shardmill.Source):
    def parts(self):
        yield "all", "1"

    def read(self, part):
        yield pa.table({"right": [self.options == {"api_token": "hunter2", "city": "Oslo"}]})
"""


def test_a_secret_option_reaches_its_class_and_not_the_store(mill, tmp_path, monkeypatch):
    write(tmp_path / "api.py", CLASS)
    own = {"source__format": "api:Api", "code_dir": str(tmp_path)}
    mill.ingest(tmp_path, source__options={"api_token": "hunter2", "city": "Oslo"}, **own)
    stored = b"".join(path.read_bytes() for path in Path(mill.store).rglob("*") if path.is_file())
    assert mill.records()[0]["right"] and b"Oslo" in stored and b"hunter2" not in stored
    monkeypatch.setattr(secrets, "_secret_options", {})
    with pytest.raises(ConfigError, match="api_token may be secret.*SHARDMILL_OPTION_API_TOKEN"):
        mill.ingest(tmp_path, **own)
    monkeypatch.setenv("SHARDMILL_OPTION_API_TOKEN", "hunter2")
    assert not mill.ingest(tmp_path, **own)["changed"]


def test_rows_with_no_label_are_left_out_by_the_query_as_the_error_says(mill, tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript(f"{CUSTOMERS}; {customers(range(40))}; UPDATE customers SET label = NULL WHERE changed > 19")
    with pytest.raises(DataError, match="source.query, with WHERE … IS NOT NULL"):
        mill.ingest(tmp_path / "a.db")
    mill.ingest(tmp_path / "a.db", source__query="SELECT * FROM customers WHERE label IS NOT NULL")
    assert len(mill.records()) == 20


@pytest.mark.parametrize("word", ["007", "1_0", "N/A"])
def test_a_text_that_is_no_plain_number_is_not_read_as_one(mill, tmp_path, word):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript(f"CREATE TABLE t (n, code); INSERT INTO t VALUES (1, 7), (2, '8'), (3, '{word}')")
    with pytest.raises(DataError, match=f"The column code has a value.*{word}.*NULLIF"):
        mill.ingest(tmp_path / "a.db")
    mill.ingest(tmp_path / "a.db", source__query=f"SELECT n, NULLIF(code, '{word}') AS code FROM t")
    assert {row["n"]: row["code"] for row in mill.records()} == {1: 7, 2: 8, 3: None}


def test_a_long_integer_among_decimals_is_not_rounded(mill, tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript(f"CREATE TABLE t (code); INSERT INTO t VALUES (0.5), ({2**53 + 1})")
    with pytest.raises(DataError, match=f"The column code has a value.*{2**53 + 1} has too many digits"):
        mill.ingest(tmp_path / "a.db")


def test_sqlites_boolean_is_0_or_1(mill, tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.executescript("CREATE TABLE t (paid boolean); INSERT INTO t VALUES (1), (0), (''), (2)")
    with pytest.raises(DataError, match=r"The column paid has a value that is no bool \(2"):
        mill.ingest(tmp_path / "a.db")


@pytest.mark.parametrize("zone", ["", "+0100"])
def test_a_cursor_loses_no_row_that_sqlite_compares_roughly(mill, tmp_path, zone):
    """Its own functions round to milliseconds, and know only zones with a colon."""
    rows = [(n, f"2024-01-31 10:00:00.{n:06}{zone}") for n in range(24)]
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as link:
        link.execute("CREATE TABLE t (n integer PRIMARY KEY, seen datetime)")
        for some in (rows[:20], rows[20:]):
            link.executemany("INSERT INTO t VALUES (?, ?)", some)
            mill.ingest(tmp_path / "a.db", source__cursor="seen")
    assert sorted(row["n"] for row in mill.records()) == list(range(24))


def test_only_the_snapshot_stays_in_the_cache(mill, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as link:
        link.executescript(f"{CUSTOMERS}; {customers(range(20))}")
        mill.ingest(tmp_path / "a.db", source__cursor="changed")
        link.execute("ALTER TABLE customers ADD COLUMN age integer DEFAULT 30")
        mill.ingest(tmp_path / "a.db", accept=True)
    [snapshot] = tmp_path.glob("cache/**/rows.parquet")
    assert {file.name for file in snapshot.parent.iterdir()} - {".lock", ".published"} == {"rows.parquet"}


@pytest.mark.parametrize("name", ["sort_key", "primaryKey", "author", "tokenizer", "max_tokens", "passengers"])
def test_an_option_that_only_sounds_secret_is_kept(name):
    assert secrets.set_options_aside({name: "a"}) == {name: "a"}


@pytest.mark.parametrize(
    "name", ["key", "apikey", "ssh_key", "Authorization", "author_token", "sort_key_secret", "tokens", "resort_key"]
)
def test_any_other_stays_secret(name):
    assert "hunter2" not in str(secrets.set_options_aside({name: "hunter2", "outer": {name: "hunter2"}}))


@pytest.mark.parametrize("name", ["shop.db", "x.arrow", "weather.arff"])
def test_a_default_name_keeps_an_ending_that_it_always_had(name):
    """Hive names its folders so, and a class of the user's may read such a file."""
    assert dataset_name(Config(source={"uri": name})) == name
