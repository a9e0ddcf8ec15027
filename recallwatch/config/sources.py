"""The Kafka and SQL sources that the configuration file declares."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, model_validator

from recallwatch.config.document import Document
from recallwatch.core.errors import Invalid
from recallwatch.core.names import check_model_name
from recallwatch.inputs.pointers import Pointer
from recallwatch.schema.model import Duration, Name
from recallwatch.schema.sources import SourceKind, SourceType

# The source reads from the position in the store, and depends on these.
_OUR_KAFKA_SETTINGS = ("enable.auto.commit", "enable.partition.eof")
NEEDS_ID = (
    "without an id, a row that is updated would count again; "
    "give its key as the field id, or set sql.append_only to true if rows never change"
)


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise Invalid("a source's name is up to 64 letters, digits, '.', '_' and '-'")
    return name


def _topic(topic: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,249}", topic, re.ASCII):
        raise Invalid("give one topic, whose name is letters, digits, '.', '_' and '-'")
    return topic


def _expression(text: str) -> str:
    Pointer(text)
    return text


Expression = Annotated[str, AfterValidator(_expression)]
_BY_NAME, _WHOLE = TypeAdapter(dict[Name, Expression]), TypeAdapter(Expression)
# Not as a union, which would report each fault once for either form.
Expressions = Annotated[
    dict[str, str] | str,
    PlainValidator(lambda given: (_BY_NAME if isinstance(given, dict) else _WHOLE).validate_python(given)),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Fields(_Section):
    """Where each field of a row is in a record."""

    id: Expression | None = None
    label: Expressions | None = None
    timestamp: Expression | None = None
    score: Expression | None = None
    scores: Expressions | None = None
    prediction: Expression | None = None
    version: Expression | None = None
    segments: Expressions | None = None
    weight: Expression | None = None
    amount: Expression | None = None
    observable: Expression | None = None
    judge: Expressions | None = None
    reported: Expression | None = None

    def check_kind(self, kind: SourceKind) -> None:
        given = {name for name, value in self if value}
        if kind == "events" and not given & {"score", "scores", "prediction"}:
            raise Invalid("events need one of score, scores and prediction", "fields")
        outcomes = given & {"label", "judge"}
        if kind == "labels" and (not outcomes or given - outcomes - {"timestamp", "reported"} != {"id"}):
            detail = "labels need id and label or judge, and have no other field but timestamp and reported"
            raise Invalid(detail, "fields")


class Kafka(_Section):
    topic: Annotated[str, AfterValidator(_topic)]
    config: dict[str, str | bool | int | float] = Field(repr=False)

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if "bootstrap.servers" not in self.config:
            raise Invalid("give the brokers' addresses as bootstrap.servers", "config")
        for name in self.config.keys() & _OUR_KAFKA_SETTINGS:
            raise Invalid(f"recallwatch sets {name} itself; remove it", "config")
        if self.config.get("auto.offset.reset", "earliest") not in ("earliest", "latest"):
            raise Invalid("auto.offset.reset is earliest or latest", "config")
        return self


class Sql(_Section):
    url: str = Field(repr=False)
    query: str = Field(min_length=1)
    cursor: str = Field(min_length=1)
    every: Duration = "1m"
    lookback: Duration = "7d"  # outlasts a nightly load that fails over a long weekend
    append_only: bool = False  # the user's promise that rows never change, which no query can check


class DeclaredSource(_Section):
    model: Annotated[str, AfterValidator(check_model_name)]
    kind: SourceKind
    kafka: Kafka | None = None
    sql: Sql | None = None
    fields: Fields | None = None  # without it, a record's fields have our own names

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.kafka is None) == (self.sql is None):
            raise Invalid("give exactly one of kafka and sql")
        if self.fields:
            self.fields.check_kind(self.kind)
            if self.needs_ids and not self.fields.id:
                raise Invalid(NEEDS_ID, "fields")
        return self

    @property
    def needs_ids(self) -> bool:
        """Whether this is a query of events whose rows may change. Only an id tells a changed row from a new one."""
        return self.kind == "events" and self.sql is not None and not self.sql.append_only

    @property
    def type(self) -> SourceType:
        return "kafka" if self.kafka else "sql"


_SECTION = TypeAdapter(dict[Annotated[str, AfterValidator(_name)], DeclaredSource])


def load_sources(document: Document) -> dict[str, DeclaredSource]:
    return document.section("sources", _SECTION, {}, secrets=True)
