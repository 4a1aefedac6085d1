"""Reads a user's YAML, within limits that keep any text quick to read or to refuse."""

from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError

from pipeline.errors import UserError

MAX_CHARACTERS = 64_000
MAX_VALUES = 50_000  # with every alias written out


def read_yaml(text: str, name: str, keep_comments: bool = False) -> Any:
    if len(text) > MAX_CHARACTERS:
        before, _ = max(pairwise(["", *text.split(":")]), key=lambda pair: len(pair[1]))
        longest = f". Its longest setting is {before.split()[-1][-60:]}" if before.strip() else ""
        raise UserError(f"{name} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}{longest}")
    yaml = YAML(typ="rt" if keep_comments else "safe", pure=True)
    yaml.preserve_quotes = True
    try:
        if "*" in text and _is_too_large(YAML(typ="safe", pure=True).compose(text)):
            raise UserError(f"{name}: its aliases stand for more than the limit of {MAX_VALUES:,} values")
        return yaml.load(text)
    except YAMLError as error:
        raise UserError(f"{name} is not valid YAML: {error}") from None
    except RecursionError:
        raise UserError(f"{name} is nested too deeply") from None


def _is_too_large(root: Any) -> bool:
    nodes = [root]
    for node in nodes:
        if isinstance(node, SequenceNode):
            nodes += node.value
        elif isinstance(node, MappingNode):
            nodes += [part for pair in node.value for part in pair]
        if len(nodes) > MAX_VALUES:
            return True
    return False
