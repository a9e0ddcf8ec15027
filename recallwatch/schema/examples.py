"""Examples of misses and false alarms, as the API gives them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from recallwatch.schema.replies import Selected
from recallwatch.schema.tables import ReplyTable, Tabular

Kind = Literal["fn", "fp"]


class Example(BaseModel):
    id: str
    score: float | None = Field(description="Of `class_name`, if there is one. Null for a hard prediction.")
    label: int | str | None = Field(description="1 or 0, or a multiclass event's true class. Null if it has none yet.")
    timestamp: datetime
    version: str | None
    segments: dict[str, str]
    class_name: str | None = Field(None, description="The class that was missed, or flagged wrongly.")
    prediction: str | None = Field(None, description="A multiclass event's top class.")
    url: str | None = Field(None, description="The model's `example_url`, with this id in it.")


class Examples(Selected, Tabular):
    kind: Kind
    examples: list[Example] = Field(description="Newest first. Rare slices are favoured, so do not count them.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Example, self.examples)
