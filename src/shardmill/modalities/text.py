"""The modality of texts: each record is a document, or a line of one."""

from shardmill.modalities.base import Modality
from shardmill.schema.features import Feature, Layout


class Texts(Modality):
    """Texts: a record's first feature is a text, and a batch is a vector of strings."""

    subject = "texts"
    free_text = True

    def opaque(self, layout: Layout) -> set[str]:
        return super().opaque(layout) | {layout.body[0].name, *(["source"] if layout.has_source else [])}

    def profiled(self, layout: Layout) -> tuple[Feature, ...]:
        return self.inputs(layout)

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        return "lines" if trained_on == "lines" else "texts"
