"""The replies of reads with `fields`, which lack the fields that were not asked for.

Reading such a field raises AttributeError. A default would mislead: None means that a metric is undefined, and an empty
`problems` that the data is sound.
"""

from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import BaseModel, create_model

from recallwatch.schema import replies
from recallwatch.schema.tables import ReplyTable

R = TypeVar("R", bound=BaseModel)

_ABSENT_IF_DURABLE = frozenset(replies.Reply.model_fields)  # whatever `fields` says, so they keep their defaults


class _Partial(BaseModel):
    """Removes the placeholders of the fields that the server did not send."""

    def model_post_init(self, _context: Any) -> None:
        # Pickling reads this, and in pydantic 2.12 `model_construct` leaves it to this method.
        object.__setattr__(self, "__pydantic_private__", None)
        values = vars(self)
        for name in values.keys() - self.model_fields_set - _ABSENT_IF_DURABLE:
            del values[name]

    if not TYPE_CHECKING:  # or else every misspelt attribute would pass the type check

        def __getattr__(self, name: str) -> Any:
            if name in type(self).model_fields:
                raise AttributeError(f"the reply has no `{name}`; ask for it in `fields`")
            return super().__getattr__(name)


class _PartialTable(_Partial):
    def _table(self) -> ReplyTable:
        """Return a row for each class if the reply has `classes`, or else one row."""
        if "classes" in self.model_fields_set:
            return replies.Metrics._table(cast(replies.Metrics, self))
        return ReplyTable(type(self), [self])


def _subclass(whole: type[R], base: type[_Partial] = _Partial, **types: Any) -> Any:
    """Return a subclass of `whole` in which no field is required. `types` replace those of nested replies."""
    fields: dict[str, Any] = {
        name: (types.get(name, field.annotation), None)
        for name, field in whole.model_fields.items()
        if name not in _ABSENT_IF_DURABLE
    }
    return create_model(f"Partial{whole.__name__}", __base__=(base, whole), __module__=__name__, **fields)


# Each is a name of this module, so that its instances can be pickled.
PartialEstimate = _subclass(replies.Estimate)
PartialClassMetrics = _subclass(replies.ClassMetrics, estimate=PartialEstimate)
_NESTED = {"estimate": PartialEstimate, "classes": dict[str, PartialClassMetrics] | None}  # type: ignore[valid-type]
PartialMetrics = _subclass(replies.Metrics, _PartialTable, **_NESTED)
PartialGroup = _subclass(replies.Group, _PartialTable, **_NESTED)
PartialSeries = _subclass(replies.Series, points=list[PartialMetrics])  # type: ignore[valid-type]
PartialBreakdown = _subclass(replies.Breakdown, groups=list[PartialGroup])  # type: ignore[valid-type]

PARTIAL: dict[type[BaseModel], Any] = {
    replies.Metrics: PartialMetrics,
    replies.Series: PartialSeries,
    replies.Breakdown: PartialBreakdown,
}
