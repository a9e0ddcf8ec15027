"""What the API says is wrong with a model's data."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

Status = Literal["firing", "attention", "learning", "ok"]


class Problem(BaseModel):
    code: str = Field(description="A later release may add codes.", examples=["labels_stopped"])
    text: str
    fix: str
    since: datetime | None = Field(None, description="When it began, where that is known.")
    affects: list[str] = Field(
        [],
        description="The figures that it could move beyond their interval and 0.01. Their estimates are null.",
    )
