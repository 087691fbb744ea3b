"""The errors that users see. Each message names the file or setting, the cause and the remedy."""


class ShardmillError(Exception):
    """The base of every error that Shardmill raises on purpose."""

    code = "failed"
    exit_code = 1


class ConfigError(ShardmillError, ValueError):
    """The call or a setting is wrong."""

    code = "config"
    exit_code = 2


class ColumnError(ConfigError):
    """A setting names a column that the data does not have. Its arguments are the setting and the finding."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class DoubtError(ConfigError):
    """Cells of a model's input can be read in two ways, and a setting must say which."""


class NoMatchError(ConfigError):
    """An entry of the recipe matches no file, or a join finds no partner at all."""


class DataError(ShardmillError):
    """The source cannot be read, or fails a quality gate."""

    code = "data"


class ChangeError(DataError):
    """What has arrived is unlike the last version, so a person must mend or accept it.

    Its arguments are the message, that version's number, and the key of each change.
    """

    def __str__(self) -> str:
        return str(self.args[0])


class TooLargeError(ShardmillError):
    """A request to a server asks for more than one may."""

    code = "too_large"


class DamageError(ShardmillError):
    """A stored file is not what was written."""

    code = "damaged"


class StoreError(ShardmillError):
    """A disk or bucket refused a read or a write."""

    code = "store"


class MissingError(StoreError):
    """A file is not there."""

    code = "missing"


class DeniedError(StoreError):
    """A bucket's policy, or the lack of credentials, forbids a request."""


class TrainingError(ShardmillError):
    """Training cannot give a usable model."""

    code = "training"


class NoBackboneError(TrainingError):
    """A pretrained backbone's files cannot be had."""


class ExportError(ShardmillError):
    """A model cannot be made into a SavedModel. The model itself is sound."""

    code = "export"


class HostLostError(TrainingError):
    """One of the hosts that train together has gone, so the others stop. Its argument is the cause."""

    OPENING = "Training on several hosts broke off."

    def __str__(self) -> str:
        return f"{self.OPENING} {self.args[0]} The next try goes on from the last checkpoint."


class TransientError(ShardmillError):
    """A fault that another try may not meet: a killed worker, a server that is busy."""

    code = "unavailable"


class KilledError(TransientError):
    """A child process got SIGKILL, as a rule from the kernel for lack of memory."""


class StillArrivingError(ShardmillError):
    """The source cannot be taken yet, since some of its files are too new.

    Its arguments are their count, and the fault that they may explain, if there is one.
    """

    code = "arriving"

    def __str__(self) -> str:
        return f"Files that are still arriving: {self.args[0]}. The source waits for the next run."


class StaleError(ShardmillError):
    """The source or the dataset changed under a running ingest, which then starts over."""

    code = "changed"
