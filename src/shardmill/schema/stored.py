"""The base of every value that is kept as JSON."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """A frozen value that is kept as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="null")
