"""The modality of whole files, whose bytes Shardmill does not look into."""

from shardmill.modalities.base import Modality


class WholeFiles(Modality):
    """Whole files: a record's first feature is a file's bytes. Only a user's own model reads them."""

    subject = "whole files"
    samples = 0

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        return "files"
