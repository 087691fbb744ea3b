"""The settings that decide a version's shards. Its manifest keeps them, and the next ingest starts from them."""

from typing import Any, Self

from pydantic import Field, field_serializer

from shardmill.schema.settings import (
    AudioSettings,
    Config,
    ImageSettings,
    Policy,
    ShardSettings,
    SourceSettings,
    SplitSettings,
)
from shardmill.schema.stored import Stored


class CopyPolicies(Stored):
    """The quality settings that can leave items out."""

    duplicates: Policy
    conflicts: Policy
    leaks: Policy


class ConversionSettings(Stored):
    """The sections of a Config that a version remembers."""

    source: SourceSettings
    split: SplitSettings
    image: ImageSettings
    audio: AudioSettings = Field(default_factory=AudioSettings)
    shards: ShardSettings
    quality: CopyPolicies

    @classmethod
    def of(cls, config: Config) -> Self:
        """What a version that is made with `config` remembers."""
        return cls.model_validate(config.model_dump(exclude={"source": {"uri", "read"}}))

    @field_serializer("source")
    def _without_location(self, source: SourceSettings) -> dict[str, Any]:
        """The source's settings without its location, since the same data may lie anywhere. The recipe stands apart."""
        return source.model_dump(mode="json", exclude={"uri", "read"})
