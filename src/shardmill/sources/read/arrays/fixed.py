"""Records of one length: label bytes, then pixels. CIFAR-10 and CIFAR-100 are presets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.schema.settings import LimitSettings, SourceSettings
from shardmill.sources.base import ManyItemReader, Problem, Rows, Survey
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import with_splits
from shardmill.sources.files.streams import content_size, open_data, skip
from shardmill.sources.media import raw_images
from shardmill.sources.parts import Part, Parts
from shardmill.sources.slabs import RawImageFile
from shardmill.sources.surveyor import Surveyor


@dataclass(frozen=True, kw_only=True)
class FixedReader(ManyItemReader):
    """Reads records of one length.

    The label is the bytes `label` of the `prefix` bytes that stand before the pixels.
    """

    limits: LimitSettings
    shape: tuple[int, ...]
    channels_first: bool
    prefix: int
    label: tuple[int, int]
    header: int = 0
    footer: int = 0

    @property
    def record_size(self) -> int:
        """The bytes of one record."""
        return self.prefix + math.prod(self.shape)

    def cut(self, file: Part) -> list[Part]:
        """A file's parts, once its size is seen to fit."""
        with open_data(self.folder, file, self.limits) as stream:
            size, seekable = content_size(stream) - self.header - self.footer, stream.seekable()
        if size < 0 or size % self.record_size:
            raise DataError(
                f"{self.folder.url(file.name)} has {size:,} bytes of records, which is no multiple of "
                f"{self.record_size:,}. It is cut short, or source.shape, label_bytes, header_bytes or "
                "footer_bytes is wrong."
            )
        return list(raw_images.row_ranges(file, size // self.record_size, self.record_size, seekable))

    def rows(self, part: Part) -> Iterator[Rows]:
        height, width, depth = self.shape
        step = raw_images.rows_at_once(self.record_size) * self.record_size
        with open_data(self.folder, part, self.limits) as stream:
            skip(stream, self.header + part.start)
            for at in range(part.start, part.stop, step):
                data = np.frombuffer(stream.read(min(step, part.stop - at)), np.uint8).reshape(-1, self.record_size)
                pixels, label = data[:, self.prefix :], data[:, slice(*self.label)]
                if self.channels_first:
                    pixels = pixels.reshape(-1, depth, height, width).transpose(0, 2, 3, 1)
                labels = pa.array(label @ 256 ** np.arange(label.shape[1])) if self.prefix else None
                positions = np.arange(len(data)) + at // self.record_size + 1
                yield Rows(positions, raw_images.raw_bodies(pixels.reshape(-1, *self.shape)), labels)

    def slab(self, part: Part) -> RawImageFile | None:
        height, width, depth = self.shape
        shape = (depth, height, width) if self.channels_first else self.shape
        with open_data(self.folder, part, self.limits) as stream:
            skip(stream, self.header)
            return RawImageFile.at(stream, self.folder, part.path, shape, self.prefix, self.channels_first)


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey records whose form the [source] settings give."""
    source, limits = surveyor.config.source, surveyor.config.limits
    shape = _shape(source)
    raw_images.check_record_size(listing.location, math.prod(shape), limits)
    reader = FixedReader(
        listing.folder,
        limits=limits,
        shape=shape,
        channels_first=bool(source.channels_first),
        prefix=source.label_bytes,
        label=(0, source.label_bytes),
        header=source.header_bytes,
        footer=source.footer_bytes,
    )
    return _survey(listing, surveyor, reader)


def survey_cifar10(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey CIFAR-10's binary edition."""
    reader = _cifar_reader(listing, surveyor, prefix=1, label=(0, 1))
    return _survey(listing, surveyor, reader)


def survey_cifar100(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey CIFAR-100's binary edition, with its fine or its coarse labels."""
    which = (surveyor.config.source.label or "fine").strip().lower()
    if which not in ("coarse", "fine"):
        raise ConfigError(f"source.label: CIFAR-100 has the labels fine and coarse, not {which!r}.")
    label = (1, 2) if which == "fine" else (0, 1)
    reader = _cifar_reader(listing, surveyor, prefix=2, label=label)
    note = f"The label is the {which} one (--label fine or coarse)."
    return _survey(listing, surveyor, reader, note)


def _cifar_reader(listing: Listing, surveyor: Surveyor, prefix: int, label: tuple[int, int]) -> FixedReader:
    limits = surveyor.config.limits
    return FixedReader(
        listing.folder, limits=limits, shape=(32, 32, 3), channels_first=True, prefix=prefix, label=label
    )


def _shape(source: SourceSettings) -> tuple[int, ...]:
    shape = (*(source.shape or ()), 1)[:3]
    if len(source.shape or ()) not in (2, 3) or min(shape) < 1 or shape[2] not in (1, 3, 4):
        raise ConfigError("Fixed-length records need source.shape, such as [32, 32, 3]. The depth is 1, 3 or 4.")
    return shape


def _survey(listing: Listing, surveyor: Surveyor, reader: FixedReader, *notes: str) -> Survey:
    raw_images.refuse_groups(surveyor.config, "fixed-length records")
    files = with_splits(listing.files, listing, surveyor.config)
    cuts = surveyor.examine("Measure files", reader.cut, list[Part], files)
    return Survey(
        reader,
        Parts.of(part for parts in cuts if not isinstance(parts, Problem) for part in parts),
        raw_images.raw_layout(reader.prefix > 0),
        problems=tuple(problem for problem in cuts if isinstance(problem, Problem)),
        notes=notes,
    )
