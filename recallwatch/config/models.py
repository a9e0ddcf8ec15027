"""The models and rules that the configuration file declares."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, TypeAdapter

from recallwatch.config.document import Document
from recallwatch.core.errors import Invalid
from recallwatch.core.names import check_model_name
from recallwatch.schema.model import ModelSettings
from recallwatch.schema.rules import Rule, check_rule_name


def _none_if_off(rule: object) -> object:
    if rule is None:
        raise Invalid("the rule is empty; write it out, or turn it off with `false`")
    return None if rule is False else rule


RuleName = Annotated[str, AfterValidator(check_rule_name)]


class DeclaredModel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    settings: ModelSettings | None = None
    rules: dict[RuleName, Annotated[Rule | None, BeforeValidator(_none_if_off)]] = {}

    @property
    def active_rules(self) -> dict[str, Rule]:
        """The rules that are written out, without those that are turned off."""
        return {name: rule for name, rule in self.rules.items() if rule}


_SECTION = TypeAdapter(dict[Annotated[str, AfterValidator(check_model_name)], DeclaredModel])


def load_models(document: Document) -> dict[str, DeclaredModel]:
    return document.section("models", _SECTION, {})
