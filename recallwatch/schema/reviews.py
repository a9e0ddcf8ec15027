"""The requests and replies of the review queue."""

from datetime import datetime

from pydantic import BaseModel, Field

from recallwatch.schema.replies import Range, Reply
from recallwatch.schema.tables import ReplyTable, Tabular

MOST_REVIEWS = 10_000  # of one request, and open at a time for one model


class Review(BaseModel):
    """An event to label. Its score and any verdict are left out, so that they cannot sway the reviewer."""

    id: str
    timestamp: datetime
    url: str | None = Field(description="The model's `example_url`, with this id in it.")


class OpenReview(Review):
    class_name: str | None = Field(description="The one class to answer for, if it was drawn for one.")
    expires_at: datetime = Field(description="When it returns to the queue, unless it has its label by then.")


class DrawnReviews(Reply, Tabular):
    model: str
    reviews: list[Review] = Field(description="In random order.")
    expires_at: datetime = Field(description="When those that have no label yet return to the queue.")
    warnings: list[str] = Field([], description="Why there are fewer than were asked for.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Review, self.reviews)


class Outlook(BaseModel):
    """The intervals to expect once so many more reviews of the window are answered."""

    count: int
    recall: Range | None
    precision: Range | None
    fn: Range | None


class OpenReviews(Reply, Tabular):
    model: str
    start: datetime
    end: datetime
    reviews: list[OpenReview] = Field(description="Those of the filters that wait for a label, whatever their time.")
    outlook: list[Outlook] = Field(description="By rising `count`. The first, for 0, is the estimate as it stands.")
    reason: str | None = Field(None, description="Why there is no outlook.")

    def _table(self) -> ReplyTable:
        return ReplyTable(OpenReview, self.reviews)
