"""Reading a robots.txt, and asking whether it closes a page to some crawlers.

It follows RFC 9309, and forgives the mistakes that Google's and Common Crawl's crawlers forgive.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from cc_dagster.documents.extractors.opt_outs import PREFERENCE_FIELDS, allows_training

EVERYONE = "*"

_LINE = re.compile(r"\s*(user[ _-]?agent|[a-z-]+)(?:\s*:|\s)\s*([^#]*)", re.IGNORECASE)
_END_OF_LINE = re.compile(r"[\r\n]+")
_DISALLOW = ("disallow", "dissallow", "dissalow", "disalow", "diasllow", "disallaw")
_FORBIDDING = re.compile(rf"(?:{'|'.join([*_DISALLOW, *PREFERENCE_FIELDS])})[: \t]+[^\s:]", re.IGNORECASE)
_PRODUCT = re.compile(r"\*(?!\S)|[a-z0-9_-]+")
_VERSION_AT_END = re.compile(r"(?<=[a-z])-?[0-9]+$")
_NEEDS_NORMALIZING = re.compile(r"%[0-9a-fA-F]{2}|[^!-~]+")


class _Rule(NamedTuple):
    """`field` is the name of the line that it came from."""

    pattern: str
    allows: bool
    field: str


@dataclass
class _Group:
    agents: set[str] = field(default_factory=set)
    access: list[_Rule] = field(default_factory=list)
    training: list[_Rule] = field(default_factory=list)


class RobotsRules:
    """What one robots.txt tells these agents."""

    def __init__(self, text: str, agents: Sequence[str]) -> None:
        groups = list(_groups_in(text))
        common = [group for group in groups if EVERYONE in group.agents]
        common_training = [rule for group in common for rule in group.training]
        # Most agents fall under the same rules, which are then asked once.
        access: dict[tuple[_Rule, ...], str] = {}
        training: set[tuple[_Rule, ...]] = set()
        # A page that is closed to everyone has no single agent as its reason.
        for agent in sorted(agents, key=lambda agent: agent != EVERYONE):
            product = _product(agent)
            own = [group for group in groups if product in group.agents] or common
            access.setdefault(tuple(rule for group in own for rule in group.access), agent)
            training.add(tuple([rule for group in own for rule in group.training] or common_training))
        self._access = [(agent, _by_precedence(rules, True)) for rules, agent in access.items()]
        self._training = [_by_precedence(rules, False) for rules in sorted(training)]

    def closed_by(self, path: str) -> str | None:
        """The agent to which this path and query is closed, or else the field that forbids training on it."""
        path = _normalized(path).replace("*", "%2A").replace("$", "%24")
        for agent, rules in self._access:
            if _forbidding(rules, path):
                return agent
        for rules in self._training:
            rule = _forbidding(rules, path)
            if rule:
                return rule.field.title()
        return None


def may_forbid(text: str) -> bool:
    """A quick test, which rules out error pages and the many files that forbid nothing."""
    return bool(_FORBIDDING.search(text))


def _groups_in(text: str) -> Iterator[_Group]:
    above_all = group = _Group({EVERYONE})  # a preference above the first group is the whole site's
    is_naming_agents = False
    for name, value in _fields_in(text):
        if name.startswith("user") and name.endswith("agent"):
            if not is_naming_agents:
                yield group
                group = _Group()
            is_naming_agents = True
            product = _product(value)
            group.agents |= {product, _VERSION_AT_END.sub("", product)}
        elif name == "allow" or name in _DISALLOW:
            is_naming_agents = False
            if value and group is not above_all:
                group.access.append(_Rule(_pattern(value), name == "allow", name))
        elif name in PREFERENCE_FIELDS:
            is_naming_agents = False
            allows = allows_training(value)
            if allows is not None:
                path = value.split()[0] if value.startswith(("/", "*")) else "/"
                group.training.append(_Rule(_pattern(path), allows, name))
    yield group


def _fields_in(text: str) -> Iterator[tuple[str, str]]:
    for line in _END_OF_LINE.split(text):
        found = _LINE.match(line)
        if found:
            yield found[1].lower(), found[2].strip()


def _product(agent: str) -> str:
    """The name that leads a value such as `CCBot/2.0` or `GPTBot (OpenAI)`, in lower case."""
    found = _PRODUCT.match(agent.lower())
    return found[0] if found else ""


def _pattern(value: str) -> str:
    """Only a `$` at the end is a mark. Any other stands for itself."""
    pattern = _normalized(value)
    return pattern[:-1].replace("$", "%24") + pattern[-1]


def _normalized(path: str) -> str:
    """One spelling for `é`, `%c3%a9` and `%C3%A9`, and for `~` and `%7E`."""
    return _NEEDS_NORMALIZING.sub(lambda found: quote(unquote_to_bytes(found[0]), safe=""), path)


def _by_precedence(rules: Sequence[_Rule], allowing_wins_a_tie: bool) -> list[_Rule]:
    return sorted(rules, key=lambda rule: (-len(rule.pattern), rule.allows != allowing_wins_a_tie))


def _forbidding(rules: Sequence[_Rule], path: str) -> _Rule | None:
    """The first rule that matches, unless it allows the path."""
    rule = next((rule for rule in rules if _matches(rule.pattern, path)), None)
    return rule if rule and not rule.allows else None


def _matches(pattern: str, path: str) -> bool:
    """It takes each piece where it first occurs, as a regular expression could take years over many stars."""
    first, *pieces = pattern.split("*")
    path += "$"
    if not path.startswith(first):
        return False
    position = len(first)
    for piece in pieces:
        position = path.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True
