"""The whole `shardmill ingest --direct` process, against the scripts that people write."""

import itertools
import os
import shutil
import time
from functools import partial

import inputs
import rows
from measure import ROUNDS, SHRUNK, STORE, WORK, Ran, alternately, ingest, program, serial_share
from support import servers

LABEL = ("--label", "i_label")


def loop(name, source):
    return lambda: program("loops", name, source, WORK / "baseline")


def plain_write():
    """The bytes of the shards that are in the store, written to one file and synced."""
    chunks = [path.read_bytes() for path in STORE.rglob("*.tfrecord")]
    (WORK / "plain").unlink(missing_ok=True)
    started = time.perf_counter()
    with (WORK / "plain").open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
    return Ran(time.perf_counter() - started, b"", None)


def raw_ingest():
    source = inputs.raw_images("raw-600000", 600_000)
    baseline, ours, limit = alternately(loop("raw", source), lambda: ingest(source), plain_write)
    rows.faster("600,000 raw images; the `Example` loop", ours, baseline, 8)
    rows.slower("The same; a plain write of the shards' bytes", ours, limit)
    rows.memory("Its peak memory, imports included", ingest(source, watch=True).memory.peak, 1e9)
    rows.serial("600,000 raw images", serial_share(source))


def table_ingest():
    source = inputs.table("rows-1000000.csv", 10**6)
    baseline, ours = alternately(loop("table", source), lambda: ingest(source, *LABEL))
    rows.faster("A CSV of a million rows; `csv` and the loop", ours, baseline, 20)
    rows.serial("a million rows", serial_share(source, *LABEL))


def database_ingest():
    from adbc_driver_postgresql import dbapi
    from pyarrow import csv
    from support import databases

    if not databases.postgresql_programs():
        raise inputs.Lacking("install Debian's postgresql")
    source = inputs.table("rows-1000000.csv", 10**6)
    with databases.postgresql() as server:
        url = server.url(server.new_database())
        with dbapi.connect(url, autocommit=True) as link, link.cursor() as cursor:
            cursor.adbc_ingest(
                "rows", csv.read_csv(source, convert_options=csv.ConvertOptions(strings_can_be_null=True))
            )
            cursor.execute("VACUUM ANALYZE")
        from_file, ours = alternately(lambda: ingest(source, *LABEL), lambda: ingest(url, *LABEL))
        cores = serial_share(url, *LABEL)
    rows.slower("A million rows from PostgreSQL, on the same cores; the same rows as a CSV", ours, from_file, 1.5)
    rows.serial("a million rows from PostgreSQL", cores)


def small_tables():
    source = inputs.small_tables("small-tables", 2000, 20)
    one, many = alternately(*(partial(ingest, source / name, *LABEL) for name in ("one.csv", "many")))
    rows.slower("2,000 CSVs of 20 rows; the same rows in one file", many, one, 3)
    rows.serial("2,000 CSVs", serial_share(source / "many", *LABEL))


def appended_table():
    source, longer = inputs.table("rows-10000000.csv", 10**7), inputs.table("rows-10250000.csv", 10_250_000)
    with longer.open("rb") as file:
        file.seek(source.stat().st_size)
        more = b"".join(itertools.islice(file, 100_000))
    first, appended = [], []
    for _ in range(ROUNDS):
        growing = shutil.copyfile(source, WORK / "growing.csv")
        first.append(ingest(growing, *LABEL).seconds)
        with growing.open("ab") as file:
            file.write(more)
        again = ingest(growing, fresh=False)
        assert again.json["converted"] == 100_000
        appended.append(again.seconds)
    rows.faster("Append 1% to a CSV of 10 million rows; its first ingest", appended, first, 1 / 0.10)
    growing = shutil.copyfile(source, WORK / "growing.csv")
    rows.serial("10 million rows", serial_share(growing, *LABEL), 0.05)
    with growing.open("ab") as file:
        file.write(more)
    rows.serial("appending 1% to them", serial_share(growing, fresh=False))


def large_table():
    source = inputs.table("large.csv", 19_500_000)
    peak = ingest(source, *LABEL, watch=True).memory.peak
    rows.memory(f"Peak memory on a {source.stat().st_size / 1e9:.1f} GB CSV", peak, 2e9)
    rows.serial("that CSV", serial_share(source, *LABEL))


def photo_ingest():
    source = inputs.photos("photos", range(3000))
    usual, draft, ours = alternately(loop("photos", source), loop("draft", source), lambda: ingest(source, *SHRUNK))
    rows.faster("3,000 photos at 128 px; the Pillow loop", ours, usual, 4)
    rows.faster("The same; that loop with `draft`", ours, draft, 1.5)
    rows.serial("3,000 photos", serial_share(source, *SHRUNK))


def annotated_ingest():
    source = inputs.annotated_photos("annotated", range(3000))
    alone, ours = alternately(lambda: ingest(source / "images", *SHRUNK), lambda: ingest(source, *SHRUNK))
    rows.slower("3,000 photos with boxes; the same photos alone", ours, alone, 1.3)
    rows.serial("3,000 photos with boxes", serial_share(source, *SHRUNK))


def link_ingest():
    """Small photos from one host, as thumbnails from a CDN are. The server shares the cores, so it does little."""
    photos = inputs.photos("linked", range(5000), 128)
    files = {f"/{file.parent.name}/{file.name}": file.read_bytes() for file in sorted(photos.glob("*/*"))}

    class Late(servers.Handler):
        def do_GET(self):
            time.sleep(0.05)
            self.reply(200, files[self.path])

    with servers.serving(Late) as port:
        source = WORK / "links.csv"
        source.write_text("url,label\n" + "".join(f"http://127.0.0.1:{port}{at},{at.split('/')[1]}\n" for at in files))
        allowed = ("--set", "download.allow_private=127.0.0.1")
        baseline, ours = alternately(loop("links", source), lambda: ingest(source, *allowed))
        cores = serial_share(source, *allowed)
    rows.faster("5,000 URLs of photos, 50 ms away; a loop of `requests`", ours, baseline, 20)
    rows.serial("5,000 URLs", cores)


def versions():
    source, extra = inputs.photos("growing", range(20_000)), inputs.photos("extra", range(20_000, 20_200))
    first, same, least, added = [], [], [], []
    for _ in range(ROUNDS):
        for file in extra.glob("*/*"):
            (source / file.relative_to(extra)).unlink(missing_ok=True)
        first.append(ingest(source, *SHRUNK).seconds)
        same.append(ingest(source, fresh=False).seconds)
        least.append(program("look_only", source).seconds)
        shutil.copytree(extra, source, dirs_exist_ok=True)
        added.append(ingest(source, fresh=False).seconds)
    rows.faster("Add 1% to 20,000 photos; their first ingest", added, first, 1 / 0.15)
    rows.faster("Find that nothing changed; the same", same, first, 30)
    rows.slower("The same; importing the libraries and looking at each file's size and time", same, least)
    rows.serial("20,200 photos", serial_share(source, *SHRUNK))
    rows.serial("finding them unchanged", serial_share(source, fresh=False))


def many_files():
    rows.serial("200,000 files", serial_share(inputs.photos("files-200000", range(200_000), 128)), 0.05)


BENCHMARKS = (
    raw_ingest,
    table_ingest,
    database_ingest,
    small_tables,
    appended_table,
    large_table,
    photo_ingest,
    annotated_ingest,
    link_ingest,
    versions,
    many_files,
)
