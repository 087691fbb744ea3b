"""Every setting. This model is the TOML file, the `--set` keys, the flows' `config` and docs/settings.md."""

import contextlib
import ipaddress
import os
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from shardmill.errors import ConfigError
from shardmill.schema.kinds import TaskOrAuto
from shardmill.schema.recipe import Entry
from shardmill.schema.secrets import set_options_aside, set_secrets_apart, set_secrets_aside

_ACRONYMS = ("uri", "id", "mb", "xla", "sha256")


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if type(value) is int else value


def _share_or_count(value: Any) -> Any:
    whole = type(value) in (int, float) and value >= 0 and float(value).is_integer()
    if whole and not (type(value) is float and value == 1):
        return int(value)
    if type(value) is not float or not 0 < value < 1:
        raise ValueError("should be a share below 1, such as 0.1, or a whole number of records")
    return value


def _amount_or_auto(value: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        if value == "auto" or float(value) >= 0:
            return value
    raise ValueError('should be a number from 0, or "auto"')


def host_and_port(address: str) -> tuple[str | None, int | None]:
    """The parts of `host:port`, either of which may be left out."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if re.fullmatch(r"([\w.-]*|\[[0-9A-Fa-f:.]+\])(:\d+)?", address) and parts.port != 0:
            return parts.hostname, parts.port
    raise ConfigError("an address should be a host, host:port or :port, such as 10.0.0.5:7100")


def _address(value: str) -> str:
    host_and_port(value)
    return value


def _network(value: str) -> str:
    try:
        ipaddress.ip_network(value, strict=False)
    except ValueError:
        raise ValueError("should be IP addresses or networks, such as 10.0.0.0/8") from None
    return value


Network = Annotated[str, AfterValidator(_network)]
Address = Annotated[str, AfterValidator(_address)]
Text = Annotated[str, BeforeValidator(_text)]
Location = Annotated[Text, AfterValidator(set_secrets_aside)]
OneOfLocations = Annotated[Text, AfterValidator(set_secrets_apart)]
SplitSize = Annotated[int | float, BeforeValidator(_share_or_count)]
Policy = Literal["warn", "fail", "drop"]
Metric = Literal[
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
    "loss",
    "rmse",
    "mae",
    "r2",
    "map",
    "map50",
    "mean_iou",
    "pixel_accuracy",
]
Tolerance = Annotated[int | float | Literal["auto"], BeforeValidator(_amount_or_auto)]
# They may hold secrets, and only `deploy` reads them. So JSON, and with it a flow's parameters, never has them.
JobVariables = Annotated[dict[str, Any], PlainSerializer(lambda _: {}, when_used="json"), Field(repr=False)]
Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
ColumnType = Literal["int", "float", "string", "bool", "date"]


def setting(default: Any, description: str, **limits: Any) -> Any:
    """A key, with the words that the form and the settings page show for it."""
    return Field(default, description=description, **limits)


def _title(key: str, _: object) -> str:
    """For the dashboard's form: `target_mb` is "Target MB"."""
    words = " ".join(word.upper() if word in _ACRONYMS else word for word in key.split("_"))
    return words[0].upper() + words[1:]


class SettingsTable(BaseModel):
    """A table of settings. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,  # So a default of 200 is 200.0 like a given one, and both make one cache key.
        defer_build=True,
        hide_input_in_errors=True,
        field_title_generator=_title,
        model_title_generator=lambda model: model.__name__.removesuffix("Settings"),
    )


class SourceSettings(SettingsTable):
    """What to read, and how."""

    uri: Location | None = setting(
        None, "A path, a glob, a catalog name, or a URL: http(s), s3, gs, az, hf, postgresql, mysql and more."
    )
    query: str | None = setting(None, "For a database: the SQL, or a table's name, unless it has only one table.")
    cursor: Text | None = setting(None, "For a database: a column that only grows, so that only new rows are fetched.")
    read: list[Entry] = setting([], "The recipe, as [[source.read]] entries. Guessed at the first ingest if unset.")
    format: str | None = setting(
        None,
        "The layout: idx, images, list, urls, sidecars, webdataset, table, lines, texts, fixed, cifar10, "
        "cifar100, numpy, tfrecord, audio, files, coco, voc, yolo, labelme, cvat, boxes, masks, coco_masks, "
        "rle_columns, rle_rows, or your own module:Class.",
    )
    label: Text | None = setting(
        None, "The label's column or feature. With no header, its position, from 0. For 0/1 tags: a,b,c."
    )
    labels: Text | None = setting(
        None, "The table, boxes or masks that label the files, as a file, folder or glob within the source."
    )
    url_column: Text | None = setting(None, "The column of http(s) URLs of images to download. Detected if unset.")
    rename: dict[str, str] = setting({}, "Other names for labels, by which two spellings become one class.")
    task: TaskOrAuto = setting(
        "auto", "What the label is for: classification, regression, multilabel, detection or segmentation."
    )
    tag_separator: str | None = setting(None, "What parts the tags in one cell. Detected if unset.", min_length=1)
    upright: bool | None = setting(
        None, "Whether boxes and masks were drawn on images as EXIF turns them. Their stated size tells, if it can."
    )
    colours: list[Colour] | None = setting(None, "The colours of the classes in masks, in their order, as #rrggbb.")
    id: Text | None = setting(
        None, 'A column that identifies a row, so that an edited row keeps its split. Found if unset; "" for none.'
    )
    splits: bool | None = setting(
        None, "Whether folder and file names such as train and test are splits. Guessed if unset."
    )
    exclude: list[str] = setting([], "Glob patterns of files to drop, matched against paths in the source.")
    header: bool | None = setting(None, "Whether a table or list has a header. A table has one if unset.")
    skip_lines: int | None = setting(None, "Lines above a table's header. Detected if unset.", ge=0)
    delimiter: str | None = setting(None, "The character between cells. Detected if unset.", pattern=r"^[\t -~]$")
    quotes: bool | None = setting(None, "Whether double quotes enclose cells. Detected for a TSV, else true, if unset.")
    sheet: Text | None = setting(None, "The sheet of a workbook, or the key of the array in a JSON file, to read.")
    encoding: str | None = setting(None, "The text encoding. Detected if unset.")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark. Detected if unset.")
    day_first: bool | None = setting(None, "Whether 01/02/2024 is in February. Detected if unset.")
    nulls: list[str] | None = setting(None, "The cells that mean no value, besides empty ones. Detected if unset.")
    types: dict[str, ColumnType] = setting({}, "Types by column: int, float, string, bool or date.")
    shape: list[int] | None = setting(None, "Fixed-length records: the image's height, width and depth.")
    channels_first: bool | None = setting(None, "Fixed-length records and arrays: one colour plane after another.")
    header_bytes: int = setting(0, "Fixed-length records: bytes before a file's first record.", ge=0)
    footer_bytes: int = setting(0, "Fixed-length records: bytes after a file's last record.", ge=0)
    label_bytes: int = setting(1, "Fixed-length records: bytes of little-endian label before the pixels.", ge=0, le=4)
    transform: str | None = setting(
        None,
        "Your module:function, from an Arrow table to an Arrow table, which a table passes through.",
        pattern=r"^([\w.]+:\w+)?$",
    )
    options: Annotated[dict[str, Any], AfterValidator(set_options_aside)] = setting(
        {}, "Keyword arguments for your own source class. Those that may be secret are not stored."
    )

    @model_validator(mode="after")
    def _has_sound_entries(self) -> "SourceSettings":
        for entry in self.read:
            try:
                self.of_entry(entry)
            except ValidationError as error:
                problem = error.errors()[0]
                raise ValueError(f"in {entry.title}, {problem['loc'][0]}: {problem['msg']}") from None
        return self

    @property
    def is_own_class(self) -> bool:
        """Whether the user's own class reads the source, which then has no files to list."""
        return is_code_reference(self.read[0].reader if self.read else self.format or "")

    def of_entry(self, entry: Entry) -> "SourceSettings":
        """The settings for one entry's files: these, under the entry's own."""
        own = SourceSettings.model_validate(entry.settings)
        return self.model_copy(update={"read": [], **{key: getattr(own, key) for key in entry.settings}})


class DownloadSettings(SettingsTable):
    """Fetching URLs and catalog datasets."""

    mirror: Location | None = setting(None, "A URL or folder that holds the catalog's files. Or SHARDMILL_MIRROR.")
    sha256: str | None = setting(None, "The checksum that a URL's file must have.", pattern=r"^[0-9a-fA-F]{64}$")
    timeout: float = setting(30, "Seconds of silence after which a try is given up.", gt=0)
    retries: int = setting(4, "Further tries after one that brought nothing new.", ge=0)
    requester_pays: bool = setting(False, "Agree to pay for reading a source in a requester-pays bucket, on S3 or GCS.")
    per_host: int = setting(64, "A table's links: the most requests to one host at a time.", ge=1)
    connections: int = setting(128, "A table's links: the most requests at a time, to all hosts together.", ge=1)
    allow_private: list[Network] = setting(
        [], "A table's links: the private addresses or networks that they may lead to, such as 10.0.0.0/8."
    )


class SplitSettings(SettingsTable):
    """How records are divided."""

    validation: SplitSize = setting(0.1, "A share or a count, cut from train unless the source brings the split.")
    test: SplitSize = setting(0.1, "A share or a count, cut from train unless the source brings the split.")
    group: Text | None = setting(
        None, "Keeps a group in one split: a column, or for files a regular expression that finds it in the path."
    )
    column: Text | None = setting(None, "A column that names each record's split. One named split is taken unasked.")
    time: Text | None = setting(None, "A column to split by: the latest records are test, those before validation.")
    seed: int = setting(0, "Decides the splits and the order in the shards.", ge=0, lt=2**63)

    @model_validator(mode="after")
    def _leaves_a_train_split(self) -> "SplitSettings":
        if sum(size for size in (self.validation, self.test) if isinstance(size, float)) >= 1:
            raise ValueError("split.validation and split.test add up to 1 or more, which leaves nothing to train on")
        if self.time and self.group:
            raise ValueError("split.time cuts through groups, so set split.time or split.group, not both")
        return self


class ImageSettings(SettingsTable):
    """How photos are stored."""

    size: int | None = setting(None, "The shorter side to shrink to. Images are never enlarged.", ge=1)
    quality: int = setting(90, "The quality of JPEGs that have to be encoded again.", ge=1, le=100)


class AudioSettings(SettingsTable):
    """How recordings are stored."""

    sample_rate: int | None = setting(
        None, "The samples a second to resample to. Each recording keeps its own if unset.", ge=1000, le=384_000
    )


class ShardSettings(SettingsTable):
    """The size of shards."""

    target_mb: float = setting(64, "The size that a shard should have.", gt=0, le=2048)


class QualitySettings(SettingsTable):
    """The gates that a version must pass."""

    max_rejected: float = setting(0.05, "Above this share of rejects, nothing is published.", ge=0, le=1)
    duplicates: Policy = setting("warn", "Copies of one content. drop keeps the first with each label.")
    conflicts: Policy = setting("warn", "Copies with different labels. drop leaves out all of them.")
    leaks: Policy = setting("warn", "Copies in several of the source's splits. drop keeps those nearest to test.")
    drift: Literal["warn", "fail"] = setting("warn", "What to do when a version drifts from its parent.")
    max_drift: float = setting(0.15, "The drift score above which a feature counts as drifted.", ge=0)
    max_lost: float = setting(0.5, "A source that lost more than this share of its items is refused.", ge=0, le=1)
    allow_schema_change: bool = setting(False, "Accept removed columns, changed types and another kind of data.")


class LimitSettings(SettingsTable):
    """Bounds that stop a broken file from taking the machine's memory or disk."""

    megapixels: float = setting(200, "Larger images are rejected.", gt=0)
    record_mb: float = setting(256, "Larger files, lines and records are rejected.", gt=0, le=1900)
    expansion: float = setting(200, "How many times its size an archive may unpack to, beyond 64 MB.", gt=0)


class IngestSettings(SettingsTable):
    """Where conversion runs."""

    workers: int | None = setting(None, "Processes that convert. The usable cores if unset.", ge=1)
    cluster: str | None = setting(None, "A Dask scheduler's address, or local. Needs the dask extra.")
    rebuild: bool = setting(False, "Convert everything again, to replace damaged shards. Splits are kept.")
    guess_again: bool = setting(False, "Guess the recipe afresh, in place of the one that the dataset keeps.")
    corrections: Location | None = setting(
        None, "An audit's CSV, edited with new labels and exclusions. The dataset keeps them from then on."
    )


class CacheSettings(SettingsTable):
    """Disposable local files: downloads, fingerprints, work in progress and blocks read from S3."""

    dir: Text | None = setting(None, "SHARDMILL_CACHE if unset, else ~/.cache/shardmill.")
    blocks_mb: float = setting(10_000, "The most to keep of what the feed read from S3. 0 keeps nothing.", ge=0)


class FeedSettings(SettingsTable):
    """Reading for training."""

    threads: int | None = setting(None, "Reader threads. 2 for a disk and 16 for S3 if unset.", ge=1)
    window: int | None = setting(None, "Records shuffled together. 16,384 or 32 MB, if less, if unset.", ge=1)
    queue: int = setting(2, "Windows that are read ahead.", ge=1)


Augmentation = Literal["crop", "flip", "colour", "resized_crop"]


class TrainSettings(SettingsTable):
    """The model and how it is trained. What is unset follows from the data."""

    model: str | None = setting(
        None,
        "softmax, cnn, blend, table, text, audio, a backbone's Hugging Face id or folder, or your own module:function.",
    )
    epochs: int | None = setting(None, "Passes over the train split.", ge=1)
    batch_size: int | None = setting(
        None, "Records in a step, over all devices and hosts. If unset, it grows with them.", ge=1
    )
    seed: int = setting(0, "Decides the first weights, the order and the augmentation.", ge=0, lt=2**31)
    learning_rate: float | None = setting(None, "The peak learning rate.", gt=0)
    image_size: int | None = setting(
        None, "The side of the square that the model sees. With boxes or masks, the longer side.", ge=1
    )
    audio_seconds: float | None = setting(
        None, "How much of each recording the model hears. As much as the longest has, up to 30, if unset.", gt=0
    )
    augment: list[Augmentation] | None = setting(None, "Random changes to training images.")
    patience: int | None = setting(None, "Stop after this many epochs with no better validation score. 0: never.", ge=0)
    class_weights: Literal["balanced"] | dict[str, Annotated[float, Field(ge=0)]] | None = setting(
        None, "balanced, or a weight for each class by name. They move the answers, and not the probabilities."
    )
    threshold: float | None = setting(
        None,
        "Of two classes, the probability from which the rarer is answered. Chosen on validation if unset.",
        gt=0,
        lt=1,
    )
    unfreeze: int = setting(0, "A backbone's last blocks, or a ResNet's convolutions, to train once the head is.", ge=0)
    leaves: int | None = setting(None, "Of each tree in a blend. If unset, it grows with the table.", ge=2, le=256)
    leaf_records: int | None = setting(None, "The fewest records in a leaf of a blend's trees.", ge=1)
    column_share: float | None = setting(None, "The share of the columns that each tree of a blend sees.", gt=0, le=1)
    penalty: float = setting(1, "A factor on the penalties that keep a blend's weights small.", gt=0)
    exclude: list[str] = setting([], "Columns that the model must not see.")
    include: list[str] = setting(
        [],
        "Columns and files to read beside a photo, recording or text. "
        "Of a table, columns to read even if they look like ids, or give the label away.",
    )
    backend: Literal["tensorflow", "jax"] = setting(
        "tensorflow", "What Keras trains, scores and predicts on. jax is an extra, for images and recordings."
    )
    device: Literal["auto", "cpu", "gpu"] = setting("auto", "auto takes the GPUs that the back end sees.")
    hosts: int = setting(1, "How many machines train the model together.", ge=1, le=1000)
    address: Address | None = setting(
        None, "Where the other hosts reach this one: host:port. SHARDMILL_ADDRESS, else its name and a free port."
    )
    mixed_precision: bool | None = setting(None, "On for GPUs that have it, if unset.")
    xla: bool | None = setting(None, "On for one GPU and a model that compiles, if unset.")
    checkpoint_seconds: float = setting(180, "The time between checkpoints within an epoch.", ge=0)


class RetrainSettings(SettingsTable):
    """When a new model replaces the one in use."""

    metric: Metric | None = setting(
        None, "Decides the best epoch and the verdict. If unset, one that suits the labels does, with the loss."
    )
    tolerance: Tolerance = setting(
        "auto", "How much worse than the models before it a candidate may score. auto: as much as chance explains."
    )
    slices: list[str] = setting([], "Columns, or class, on each of whose values a candidate must not fall behind.")
    floor: float | None = setting(None, "The worst score that may be promoted, whatever the promoted model's.")
    min_new_records: int = setting(0, "Wait for this many added, changed or relabelled records.", ge=0)
    warm_start: bool = setting(False, "Start from the promoted model's weights.")


class TuneSettings(SettingsTable):
    """What `tune` tries, and for how long."""

    trials: int | None = setting(None, "How many to try. 12 if unset, or as many as tune.minutes allows.", ge=1)
    minutes: float | None = setting(None, "The time after which no further trial starts.", gt=0)
    parallel: int | None = setting(
        None, "Trials at a time on the CPU. If unset, two, or more with 12 cores or more.", ge=1, le=4
    )
    space: dict[str, Any] = setting(
        {}, "For keys of train, a list of values or {low, high, log}. If unset, what suits the model."
    )


class PredictSettings(SettingsTable):
    """What the predict flow labels, and where its answers go. `shardmill predict` has a flag for each."""

    model: str | None = setting(None, "A run id, or a dataset for its promoted model. This dataset if unset.")
    inputs: list[OneOfLocations] = setting([], "The files, folders, globs or URLs to label.")
    query: str | None = setting(None, "For an input that is a database: the SQL, or a table's name.")
    split: str | None = setting(None, "Or a stored split: unlabelled, or test@3 for that of version 3.")
    output: Location | None = setting(None, "A file or s3://bucket/key. {time} and {run} in it are filled in.")
    format: Literal["csv", "json", "parquet"] | None = setting(None, "What the output ends in, else csv, if unset.")
    probabilities: bool = setting(False, "Add a column for each class.")
    explain: bool = setting(False, "Add the columns that weighed most in each answer.")
    threshold: float | None = setting(
        None, "The probability from which a box (0.3), a tag (0.5) or the rarer of two classes is given.", ge=0, le=1
    )
    masks: Location | None = setting(None, "A new folder for the predicted masks. {time} and {run} are filled in.")
    submission: Location | None = setting(None, "A competition's sample submission, whose columns and ids to write.")


class TrackingSettings(SettingsTable):
    """Logging runs to MLflow. It needs the mlflow extra."""

    uri: Location | None = setting(None, "An MLflow server, to which each run is logged. Or MLFLOW_TRACKING_URI.")
    experiment: Text | None = setting(None, "The MLflow experiment. The dataset's name if unset.")


class DeploySettings(SettingsTable):
    """Running unattended, with `serve` and `deploy`."""

    cron: str | None = setting(None, "When to retrain, as a cron expression.")
    interval: float | None = setting(None, "Or the seconds between retrains.", gt=0)
    predict_cron: str | None = setting(None, "When to label what [predict] names, as a cron expression.")
    timezone: str = setting("UTC", "The schedule's time zone, such as Europe/Oslo.")
    settle_seconds: float = setting(60, "In a deployment, files changed this recently are not taken yet.", ge=0)
    train_on_publish: bool = setting(False, "Train whenever the ingest flow publishes a version.")
    retrain_on_drift: bool = setting(False, "Retrain whenever the input of the model in use is found to drift.")
    notify: Text | None = setting(None, "A Prefect notification block, or a Secret block of Apprise URLs, for alerts.")
    pool: str = setting("shardmill", "The work pool that `deploy` uses.")
    train_pool: str | None = setting(None, "A separate work pool for training.")
    image: str | None = setting(None, "The image for a docker or kubernetes pool. It must have Shardmill.")
    gpus: int = setting(0, "The GPUs that each training job of a docker or kubernetes pool asks for.", ge=0)
    job_variables: JobVariables = setting({}, "The pool's job variables, such as env, volumes or memory_limit.")
    train_job_variables: JobVariables = setting({}, "Job variables for the jobs that train, laid over those above.")
    credentials_block: str | None = setting(None, "A Prefect Secret block: a JSON object of environment variables.")

    @model_validator(mode="after")
    def _has_one_schedule(self) -> "DeploySettings":
        if self.cron and self.interval:
            raise ValueError("set deploy.cron or deploy.interval, not both")
        return self


class Config(SettingsTable):
    """Shardmill's settings. Only a source is needed."""

    name: Text | None = setting(None, "The dataset. The source's stem if unset. To train a version: NAME@3.")
    store: Location | None = setting(None, "A folder or s3://bucket/prefix. SHARDMILL_STORE, else ./shardmill-store.")
    code_dir: Text | None = setting(None, "Where your own modules are. The config file's folder, else the current one.")
    source: SourceSettings = Field(default_factory=SourceSettings)
    download: DownloadSettings = Field(default_factory=DownloadSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    image: ImageSettings = Field(default_factory=ImageSettings)
    audio: AudioSettings = Field(default_factory=AudioSettings)
    shards: ShardSettings = Field(default_factory=ShardSettings)
    quality: QualitySettings = Field(default_factory=QualitySettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    ingest: IngestSettings = Field(default_factory=IngestSettings)
    cache: CacheSettings = Field(default_factory=CacheSettings)
    feed: FeedSettings = Field(default_factory=FeedSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    predict: PredictSettings = Field(default_factory=PredictSettings)
    tracking: TrackingSettings = Field(default_factory=TrackingSettings)
    deploy: DeploySettings = Field(default_factory=DeploySettings)


def is_code_reference(name: str) -> bool:
    """Whether a setting names the user's own code, as `module:name`."""
    return bool(re.fullmatch(r"[\w.]+:\w+", name))
