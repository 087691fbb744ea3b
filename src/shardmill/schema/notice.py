"""A warning, as the terminal, the reports, the dashboard and the JSON all give it, and the codes that one can have."""

from enum import StrEnum
from typing import Self

from shardmill.schema.stored import Stored


class WarningCode(StrEnum):
    """What a warning is about. The manual's table of warnings is made from each code and its `meaning`."""

    meaning: str

    def __new__(cls, code: str, meaning: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.meaning = code, meaning
        return member

    # Reading a source
    BAD_ANNOTATIONS = "bad_annotations", "An image was stored without some of its boxes, or some pixels of its mask."
    DECIMAL_MARK = "decimal_mark", "A number such as `1.234` stands beside columns with both decimal marks."
    LINKS_PENDING = "links_pending", "Some links failed in a way that may pass. The next run tries them again."
    RENAMED_LABEL = "renamed_label", "An unlabelled file has a column that the labelled ones lack."
    SPLIT_COLUMN = "split_column", "A column that names splits is stored as a feature."
    TEXT_AMONG_NUMBERS = (
        "text_among_numbers",
        "A new column of numbers or dates is stored as text, because of a few cells.",
    )
    UNLISTED_FILES = "unlisted_files", "Some files are not in the table, split list or COCO file that names the others."
    UNUSED_SETTING = "unused_setting", "A setting has no effect on this source or model."

    # Checking a version
    CONFLICTS = "conflicts", "Copies of one content have different labels."
    DRIFT = "drift", "A feature is unlike that of the last version, or an input is unlike what the model learnt from."
    DUPLICATES = "duplicates", "The same content occurs more than once."
    EMPTY_SPLIT = "empty_split", "Validation or test has no records, since groups are few or records keep their split."
    GROUP_LEAK = "group_leak", "A group is in two splits, as after a corrected patient id, or many items have no group."
    LAPSED_CORRECTIONS = "lapsed_corrections", "The source has removed, edited or relabelled items that were corrected."
    LATE_TRAIN = "late_train", "With `split.time`, some train records are later than test records."
    LEAKS = "leaks", "Copies of one content are in several splits."
    MISSING_CLASSES = "missing_classes", "A class has no train record, or the source's own held-out split lacks one."
    UNMATCHED_CORRECTIONS = "unmatched_corrections", "Edited rows of the sheet of corrections match no item."

    # Auditing
    FEATURE_DRIFT = "feature_drift", "The features of new records differ from the old ones by more than chance does."
    NEAR_LEAKS = "near_leaks", "Near-duplicates are in several splits, which flatters the scores."
    NOT_CHECKED = "not_checked", "One of the audit's checks could not be made on this data."
    SUSPECT_LABELS = "suspect_labels", "More new labels look wrong than old ones of the same classes do."

    # Training and judging
    CUT_RECORDINGS = "cut_recordings", "A recording is longer than the model hears."
    HELPFUL_COLUMNS = "helpful_columns", "A column beside the input is not read, and would clearly help."
    LABEL_LEAK = "label_leak", "One column of a table alone gives away nearly every label."
    LARGE_BATCHES = "large_batches", "Images at their stored size make very large batches."
    NO_BETTER_THAN_GUESS = "no_better_than_guess", "The model does not beat guessing the commonest class, or the mean."
    NO_EARLIER_RECORDS = "no_earlier_records", "The verdict could not check the new labels against earlier ones."
    NO_SAVED_MODEL = "no_saved_model", "The model could not be exported, so its run has no SavedModel."
    NO_SCORE = "no_score", "A split is absent, or it or some of its records cannot be scored on."
    SLOW_INPUT = "slow_input", "Training waits for its batches, or each of several hosts reads all the records."
    TRACKING = "tracking", "The run is in the store, but could not be logged to MLflow."
    TRAINED_ON = "trained_on", "Some records are left out of the scores, or count for less: a model may know them."
    UNUSED_GPU = "unused_gpu", "The machine has a GPU that training cannot use."

    # Using a model
    DROPPED = "dropped", "Some of the input is not scored, by your rules or for being named like answers."
    NOT_WATCHED = "not_watched", "The input cannot be compared with what the model learnt from."
    REJECTED = "rejected", "Some items could not be read, or the model answers NaN for them."
    TRANSFORM_CHANGED = "transform_changed", "Your `source.transform` has been edited since the model's data was made."
    UNLABELLED = "unlabelled", "Some of the items to score on have no labels."
    UNSEEN_VALUES = "unseen_values", "Much of a column is unknown to the model."


class Notice(Stored):
    """Something that looks wrong but stops nothing. Programs go by its `code`; its `message` names the remedy."""

    code: str
    """A `WarningCode`, kept as plain text, since a store may hold one that this release does not give."""
    message: str
