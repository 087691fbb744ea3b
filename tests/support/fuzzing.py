"""The fuzzer's targets. Each takes any bytes, and must return or raise an error that is meant for users."""

import contextlib
import datetime
import io
import shutil
import struct
import tarfile
import zipfile
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote_from_bytes

import numpy as np
import openpyxl
import pyarrow as pa
from pyarrow import feather

from shardmill import Config, ShardmillError
from shardmill.ingest.corrections.sheet import read_sheet
from shardmill.records.decode import decode_bodies, decode_records
from shardmill.records.encode import feature_pieces
from shardmill.records.framing import (
    FOOTER,
    HEADER,
    FramingError,
    check_crcs,
    frame_examples,
    frame_header,
    masked_crc,
    record_bounds,
)
from shardmill.schema.features import Feature
from shardmill.sources.base import Batch
from shardmill.sources.files.listing import list_files
from shardmill.sources.read.link_names import link_in
from shardmill.sources.recipe import survey_source
from shardmill.sources.surveyor import Surveyor
from support import annotations
from support.data import encoded, idx_bytes, write
from support.sounds import sound_file, tone
from support.tables import read_table, write_parquet

CUT = b"\xff--\xff"
"""Parts one input into several files or records."""
COLUMNS = {
    Feature(name="i", type="int64"): [1, None, -(2**40)],
    Feature(name="d", type="float64"): [0.1, 2.5, None],
    Feature(name="s", type="string"): ["é", "", None],
    Feature(name="li", type="int64", repeated=True): [[1, 300], [], [5]],
    Feature(name="lf", type="float32", repeated=True): [[1.5], [2.0, 3.0], []],
    Feature(name="lb", type="bytes", repeated=True): [[b"a", b"\0"], [b""], []],
}
FEATURES = list(COLUMNS)


def framed(payloads):
    return b"".join(frame_header(len(data)) + data + struct.pack("<I", masked_crc(data)) for data in payloads)


def read(path, **source):
    """Survey and read a source as an ingest does. What it encodes must decode again. Returns the rows."""
    config, rows = Config(source={"uri": str(path), **source}), []
    survey = survey_source(list_files(str(path), config), Surveyor(config=config))
    for found in survey.reader.read(list(survey.parts), lambda contents: np.zeros(len(contents), bool)):
        if isinstance(found, Batch):
            rows += decode_bodies(found.bodies, survey.layout.body).to_pylist()
    return rows


def framing(folder, data):
    with contextlib.suppress(FramingError):
        array = np.frombuffer(data, np.uint8)
        check_crcs(array, record_bounds(array))
    return read(write(folder / "a.tfrecord", data), format="tfrecord")


def own_examples(folder, data):
    array = np.frombuffer(framed(data.split(CUT)), np.uint8)
    table = decode_records(array, record_bounds(array)[:-1] + HEADER, FEATURES)
    table.validate()
    return table


def foreign_examples(folder, data):
    return read(write(folder / "b.tfrecord", framed(data.split(CUT))))


def idx(folder, data):
    images, _, labels = data.partition(CUT)
    write(folder / "idx/train-images-idx3-ubyte", images)
    return read(write(folder / "idx/train-labels-idx1-ubyte", labels).parent, format="idx")


def fixed(folder, data):
    height, width, depth, header, footer, label, planes = data[:7].ljust(7, b"\0")
    layout = {"header_bytes": header, "footer_bytes": footer, "label_bytes": label % 5, "channels_first": planes % 2}
    return read(write(folder / "a.bin", data[7:]), shape=[height, width, depth], **layout)


def lists(folder, data):
    for name in ("a.png", "b c.png", "d/e,f.png"):
        if not (folder / "list" / name).exists():
            write(folder / "list" / name, encoded(np.zeros((2, 2), np.uint8)))
    return read(write(folder / "list/labels.txt", data), format="list")


def tables(folder, data):
    """The first byte chooses the name and the settings, so that detection is fuzzed too."""
    settings = [{}, {"label": "0"}, {"header": False}, {"header": True, "decimal": ","}, {"types": {"0": "date"}}]
    settings += [{"types": {"0": "int", "1": "float"}, "day_first": True}, {"format": "lines"}]
    choice = data[0] if data else 0
    return read(write(folder / ["t.csv", "t", "t.jsonl"][choice % 3], data[1:]), **settings[choice // 3 % 7])


def json_documents(folder, data):
    return read(write(folder / "t.json", data), format="table")


def marked_lines(folder, data):
    """ARFF, LibSVM and fastText."""
    return read(write(folder / "t.train", data))


def spaced_tables(folder, data):
    """Aligned columns, and TSVs whose quotes may be characters."""
    return read(write(folder / "t.data", data), format="table")


def workbooks(folder, data):
    """The bytes are a sheet's XML, since a change to the zip around it would only fail its CRC."""
    with zipfile.ZipFile(out := io.BytesIO(), "w") as book:
        for name, content in (_WORKBOOK | {_SHEET: data}).items():
            book.writestr(name, content)
    return read(write(folder / "t.xlsx", out.getvalue()))


def parquet_metadata(folder, data):
    """Hugging Face's features, then the name of a partition's folder."""
    features, _, partition = data.partition(CUT)
    shutil.rmtree(folder / "hive", ignore_errors=True)
    path = folder / "hive" / f"k={quote_from_bytes(partition[:60], safe='')}" / "t.parquet"
    write_parquet(path, {"x": [1, 2, 3], "label": [0, -1, 1]}, {"huggingface": features})
    found = read_table(folder / "hive")
    return [*found.rows, *found.survey.classes]


def saved_folders(folder, data):
    """Hugging Face's state.json, then its dataset_info.json."""
    state, _, info = data.partition(CUT)
    write(folder / "saved/state.json", state)
    write(folder / "saved/dataset_info.json", info)
    feather.write_feather(pa.table({"x": [1, 2, 3], "label": [0, -1, 1]}), folder / "saved/a.arrow")
    found = read_table(folder / "saved", format="table")
    return [*found.rows, *found.survey.classes]


def _annotated(folder, format, files):
    for name in ("a.png", "b.png"):
        if not (folder / format / "images" / name).exists():
            write(folder / format / "images" / name, encoded(np.zeros((6, 8), np.uint8)))
    for name, data in files.items():
        write(folder / format / name, data)
    return read(folder / format, format=format)


def voc_files(folder, data):
    return _annotated(folder, "voc", {"Annotations/a.xml": data, "Annotations/b.xml": annotations.voc(*_BOXED)})


def yolo_files(folder, data):
    """A YAML file, then an image's boxes."""
    names, _, lines = data.partition(CUT)
    return _annotated(folder, "yolo", {"d.yaml": names, "labels/a.txt": lines, "labels/b.txt": "0 .5 .5 1 1"})


def coco_files(folder, data):
    return _annotated(folder, "coco", {"a.json": data})


def labelme_files(folder, data):
    return _annotated(folder, "labelme", {"images/a.json": data, "images/b.json": annotations.labelme(*_BOXED)})


def embedded_images(folder, data):
    write(folder / "embedded/b.json", annotations.labelme(*_BOXED, _MASK))
    return read(write(folder / "embedded/a.json", data).parent)


def cvat_files(folder, data):
    return _annotated(folder, "cvat", {"a.xml": data})


def coco_outlines(folder, data):
    return _annotated(folder, "coco_masks", {"a.json": data})


def run_tables(folder, data):
    return _annotated(folder, "rle_columns", {"a.csv": data})


def box_tables(folder, data):
    return _annotated(folder, "boxes", {"a.csv": data})


def masks(folder, data):
    """A file of classes, then a mask."""
    names, _, mask = data.partition(CUT)
    return _annotated(folder, "masks", {"classes.txt": names, "masks/a.png": mask, "masks/b.png": _MASK})


def sidecars(folder, data):
    """An image's JSON, then its class."""
    fields, _, label = data.partition(CUT)
    files = {"images/a.json": fields, "images/a.cls": label, "images/b.json": '{"n": 2}', "images/b.cls": "y"}
    return _annotated(folder, "sidecars", files)


def label_maps(folder, data):
    return _annotated(folder / "map", "list", {"labels.json": data})


def webdatasets(folder, data):
    return read(write(folder / "a.tar", data), format="webdataset")


def recordings(folder, data):
    for name in ("a.wav", "b.wav"):
        write(folder / "sounds/low" / name, data)
    return read(folder / "sounds", format="audio")


def tags(folder, data):
    return read(write(folder / "tagged.csv", data), label="tags", task="multilabel")


def corrections(folder, data):
    return read_sheet(str(write(folder / "corrections.csv", data)))


def links(folder, data):
    """The cells alone: nothing is fetched."""
    return [link for cell in data.decode(errors="replace").split(" ") if (link := link_in(cell))]


def _tar(files):
    """Without the padding at its end, so that most changes hit a header or a member."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        end = tar.offset + 2 * tarfile.BLOCKSIZE
    return out.getvalue()[:end]


_BOXED = (8, 6), [("red", 1, 1, 5, 4), ("blue", 0, 2, 8, 6)]
_MASK = encoded(np.eye(6, 8, dtype=np.uint8))


_SHAPES = (
    '<polygon label="red" points="1,2;6,1;3,5"/><ellipse label="red" cx="4" cy="3" rx="2" ry="1" rotation="9"/>'
    '<mask label="blue" left="1" top="2" width="3" height="2"/>'
)
_OUTLINES = ("[[1, 1, 6.5, 2, 3, 5]]", '{"size": [6, 8], "counts": [7, 2, 39]}', '{"size": [6, 8], "counts": "72W1"}')


def _workbook():
    book = openpyxl.Workbook()
    for row in (["n", "day", "label"], [1.5, datetime.date(2024, 1, 31), True], [2, None, False]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(out := io.BytesIO())
    with zipfile.ZipFile(out) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


_WORKBOOK, _SHEET = _workbook(), "xl/worksheets/sheet1.xml"


def _examples(columns=COLUMNS):
    data, bounds = frame_examples(feature_pieces(list(columns), {f.name: pa.array(v) for f, v in columns.items()}))
    return [data[start + HEADER : end - FOOTER].tobytes() for start, end in pairwise(bounds)]


_IMAGES = {Feature(name=name, type="int64"): [1, 1] for name in ("height", "width", "depth", "label")}
_IMAGES[Feature(name="image_raw", type="bytes")] = [b"\0", b"\xff"]
_TABLES = [
    b'id,when,x,name\n1,2024-01-31 10:00:00+01:00,1.5,"a, ""b"""\n2,2024-02-01,NA,c\n3,,1e3,"d\ne"\n',
    "sep=;\r\nTitle;;\r\nd;n;b\r\n31/01/2024;1.234,5;true\r\n1/2/2024;-7,25;false\r\n".encode("utf-16"),
    b'text,n\n"say \\"no\\", twice",1\n"C:\\\\",2\n',
    b'{"a": 1, "b": [1.5, 2], "c": {"d": "2024-01-31T10:00:00Z"}}\n{"a": null, "b": [], "e": true}\n',
]
WORDS = [
    *(b"2024-02-30", b"0000-01-01", b"9999-12-31T23:59:60.999999999-23:59", b"31.12.24", b"1 Jan 2024", b"12:61 PM"),
    *(b"1e999", b"-0", b"9223372036854775808", b"1,234.5", b"\xe2\x88\x921", b"inf", b"NaN", b"1'000", b"9" * 60),
    *(b"\\ud800", b"\\u0000", b"[[1],[]]", b"[null]", b"{}", b"true", b"null", b'"a":', b'""', b"\r", b"\t", b"|"),
    *(b"label", b"image_raw", b"height", b"/missing", b"/float64", b"../", b"\xef\xbb\xbf", b"\x1f\x8b\x08", CUT),
]
"""What random changes to bytes would seldom spell."""
SEEDS = {
    framing: [framed(_examples())],
    own_examples: [CUT.join(_examples())],
    foreign_examples: [CUT.join(_examples()), CUT.join(_examples(_IMAGES))],
    idx: [idx_bytes(np.ones((3, 2, 2))) + CUT + idx_bytes(np.arange(3))],
    fixed: [bytes([2, 1, 3, 1, 1, 1, 1]) + bytes(range(16))],
    lists: [b'path,label\na.png,x\nb c.png,y\n"d/e,f.png",x\n', b"a.png 0\r\nb c.png 1\r\nd\\e,f.png 1\r\n"],
    json_documents: [
        b'[{"a": 1, "b": [1.5, null], "c": {"d": "2024-01-31"}}, {"a": null, "e": true}]',
        b'{"v": 1, "train": [{"a": 1, "label": "x"}], "test": [{"a": 2}]}',
        b'{"columns": ["a", "b"], "data": [[1, "x"], [2, "y"]]}',
        b'{"train": [["one", "a"], ["two", 2], ["short"]], "test": [["three", null]]}',
        b'{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}',
    ],
    marked_lines: [
        b"@relation r\n@attribute 'a b' real\n@attribute s date\n@attribute class {x,y}\n@data\n1,?,x\n{0 2, 2 y}\n",
        b"+1 qid:1 1:0.5 3:2 # note\n-1 qid:1 2:1e3\n",
        b"__label__a __label__b some words\n__label__a more\n",
    ],
    spaced_tables: [
        b'# a     b  c\n  1.5  10  "x y"\n 22.0   7  "z"\n  3.0   8  "w"\n',
        b"town      n\n--------  --\nNew York  10\nOslo      7\nRio       8\n",
        b'text\tsplit\tlabel\n"opens\ttrain\t1\nplain\ttest\t0\n12"\ttrain\t1\n',
    ],
    voc_files: [annotations.voc(*_BOXED).encode()],
    yolo_files: [
        b"train: [images]\nnames: {0: a, 2: b}\n" + CUT + annotations.yolo(*_BOXED).encode(),
        b"names: [a]" + CUT + b"0 .2 .2 .7 .2 .5 .9 .8\n0 .5 .5 .4 .4 .4 .6 2",
    ],
    coco_files: [annotations.coco({"a.png": _BOXED, "b.png": _BOXED}).encode()],
    labelme_files: [annotations.labelme(*_BOXED).replace("rectangle", kind).encode() for kind in ("mask", "circle")],
    embedded_images: [annotations.labelme(*_BOXED, _MASK).encode()],
    cvat_files: [annotations.cvat({"a.png": _BOXED, "b.png": (_BOXED[0], _SHAPES)}).encode()],
    coco_outlines: [
        annotations.coco({"a.png": _BOXED, "b.png": _BOXED})
        .replace('"bbox"', f'"segmentation": {outline}, "bbox"')
        .encode()
        for outline in _OUTLINES
    ],
    run_tables: [b"id,class,width,height,rle\na,x,8,6,1 3 10 5\na,y,8,6,20 2\nb,x,8,6,\n"],
    box_tables: [annotations.box_table({"a.png": _BOXED, "b.png": _BOXED}).encode()],
    masks: [names + CUT + _MASK for names in (b"0 a\n1 b\n", b"name,r,g,b\na,0,0,0\nb,1,1,1\n")],
    sidecars: [b'{"n": 1, "at": {"x": [1.5, 2]}, "day": "2024-01-31"}' + CUT + b"x"],
    label_maps: [b'{"a.png": "x", "b.png": "y"}', b'{"a": {"label": 1, "n": [2]}, "b": {"label": 0}}'],
    webdatasets: [_tar({"a.png": _MASK, "a.cls": b"0", "b.png": _MASK, "b.cls": b"1"})],
    recordings: [sound_file(tone(400, seconds=0.005), format=format) for format in ("WAV", "FLAC", "OGG", "MP3")],
    tags: [b"x,tags\n1,a;b\n2,b\n3,\n", b"""x,tags\n1,"['a', 'b c']"\n2,[]\n3,"[""a""]"\n"""],
    corrections: [b"record,suggested,action,new_label\n1,a,accept,\n2,b,,c\n3,a,exclude,\n"],
    links: [b"http://u:p@a.example:80/b.jpg?w=1&sig=2#c https://[::1]/d?X-Amz-Signature=1&X-Amz-Date=2"],
    workbooks: [_WORKBOOK[_SHEET]],
    saved_folders: [
        b'{"_data_files": [{"filename": "a.arrow"}]}'
        + CUT
        + b'{"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}'
    ],
    parquet_metadata: [
        b'{"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}' + CUT + b"2024"
    ],
    tables: [bytes([choice]) + table for choice in range(21) for table in _TABLES],
}


def attempt(target, folder, data):
    """The target's result, or the error that a user would see."""
    try:
        return target(Path(folder), data)
    except ShardmillError as error:
        return error
