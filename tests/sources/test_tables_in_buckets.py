"""A table in a bucket that names its photos."""

import pytest
from support.data import write_photos

from shardmill.errors import DataError
from shardmill.storage.locations import open_folder


def test_urls_under_its_folder_are_read_and_paths_that_leave_it_stop_the_ingest(s3_mill, tmp_path):
    root, photos = f"{s3_mill.store}-source", sorted(write_photos(tmp_path / "p", range(10)).glob("*/*"))
    bucket = open_folder(root)
    for at, file in enumerate(photos):
        bucket.write(f"img/{at}.png", file.read_bytes())
    for path, start in (("urls.csv", f"{root}/img/"), ("ann/up.csv", "../img/")):
        rows = (f"{start}{at}.png,{file.parent.name}\n" for at, file in enumerate(photos))
        bucket.write(path, f"file,label\n{''.join(rows)}".encode())
    result = s3_mill.ingest(f"{root}/urls.csv")
    assert result["converted"] == 20 and "image" in str(result["features"])
    with pytest.raises(DataError, match="no such file"):
        s3_mill.ingest(f"{root}/ann/up.csv", name="e")
