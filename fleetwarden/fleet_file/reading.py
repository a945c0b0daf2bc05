"""Reading the file into text that knows its line. What the text means is left to the readers of the forms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import yaml

from fleet.errors import FleetError
from fleet.operations.base import normal_name
from fleet.text.values import did_you_mean
from fleetwarden.config import variables

MAX_BYTES = 256 * 1024
SECTIONS = ("policy", "pools", "rules", "wakeups")
VARIABLE = re.compile(r"\$(\$?)\{([^{}]{0,100})\}")
EMPTY = ("", "~", "null", "Null", "NULL")


class BadFile(FleetError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"Line {line}: {cause}")


@dataclass(frozen=True)
class Unset:
    """A value that names a variable which the caller's environment lacks."""

    variable: str


Text = str | Unset


@dataclass
class Block:
    """One pool's fields, one rule or one wake-up."""

    line: int
    values: dict[str, Text] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    environment: dict[str, Text] | None = None  # when it is written as a mapping

    def line_of(self, name: str) -> int:
        return self.lines.get(name, self.line)


@dataclass(frozen=True)
class FleetFile:
    policy: Block
    pools: dict[str, Block]
    rules: list[Block]
    wake_ups: list[Block]


def read(content: bytes, environment: Mapping[str, str]) -> FleetFile:
    """Raises FleetError, which names the line."""
    if len(content) > MAX_BYTES:
        raise FleetError(f"The file may have {MAX_BYTES // 1024} KB at most.")
    root = _composed(content)
    sections = {}
    for name, (line, node) in _entries(root, "the file").items():
        section = name.replace("_", "")
        if section not in SECTIONS:
            advice = did_you_mean(section, SECTIONS) or f"There are {', '.join(SECTIONS)}."
            raise BadFile(line, f"There is no section {name}. {advice}")
        sections[section] = node
    pools = _entries(sections.get("pools"), "pools", as_typed=True)
    return FleetFile(
        policy=_block(sections.get("policy"), "policy", environment),
        pools={name: _block(node, f"pool {name}", environment, line) for name, (line, node) in pools.items()},
        rules=[_block(node, "a rule", environment) for node in _items(sections.get("rules"), "rules")],
        wake_ups=[_block(node, "a wake-up", environment) for node in _items(sections.get("wakeups"), "wakeups")],
    )


def _composed(content: bytes) -> yaml.Node:
    """As nodes, so that NO, 07:00 and on stay the text that was typed."""
    try:
        root = yaml.compose(content, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        # Not its whole text, which quotes the line, and so perhaps a password.
        mark = error.problem_mark or error.context_mark
        raise BadFile(mark.line + 1 if mark else 1, f"This isn't valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise FleetError("The file can't be read as YAML. Save it as plain text in UTF-8.") from None
    if root is None:
        # Taken at its word, a file that a failed export left empty would end all that earlier files made.
        raise FleetError("The file is empty.")
    node: yaml.Node = root
    return node


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or (isinstance(node, yaml.ScalarNode) and not node.style and node.value in EMPTY)


def _entries(node: yaml.Node | None, what: str, *, as_typed: bool = False) -> dict[str, tuple[int, yaml.Node]]:
    """Each name with its line and its value. `<<` merges in the mapping that an anchor names."""
    if node is None or _is_empty(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise BadFile(_line(node), f"Write {what} as lines like `name: value`, with a space after the colon.")
    merged: dict[str, tuple[int, yaml.Node]] = {}
    entries: dict[str, tuple[int, yaml.Node]] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise BadFile(_line(key), "A name must be plain text.")
        name = key.value if as_typed else normal_name(key.value)
        if name == "<<" and value.end_mark.index <= key.start_mark.index:
            merged |= _entries(value, what, as_typed=as_typed)
        elif name in entries:
            raise BadFile(_line(key), f"{name} is already given on line {entries[name][0]}.")
        else:
            entries[name] = (_line(key), value)
    return merged | entries


def _items(node: yaml.Node | None, what: str) -> list[yaml.Node]:
    if node is None or _is_empty(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise BadFile(_line(node), f"Write {what} as a list, with a dash before each.")
    return list(node.value)


def _block(node: yaml.Node | None, what: str, environment: Mapping[str, str], line: int = 0) -> Block:
    block = Block(line or (_line(node) if node else 1))
    for name, (name_line, value) in _entries(node, what).items():
        block.lines[name] = name_line
        if name in ("environment", "start_script") and _is_folded(value):
            raise BadFile(name_line, f"YAML would join these lines into one. Write `{name}: |` above them.")
        if name == "environment" and isinstance(value, yaml.CollectionNode):
            entries = _entries(_as_mapping(value), name, as_typed=True)
            block.environment = {key: _filled(_text(each), at, environment) for key, (at, each) in entries.items()}
            block.lines |= {f"environment.{key}": at for key, (at, _) in entries.items()}
        elif name == "start_script":  # its variables are the worker's, and the caller's would leak to every host
            if isinstance(value, yaml.SequenceNode):
                raise BadFile(name_line, "Write `start_script: |`, and the script's lines below it without dashes.")
            block.values[name] = _text(value)
        else:
            _check_no_split_number(name, value, name_line, block)
            block.values[name] = _filled(_text(value), name_line, environment)
    return block


def _is_folded(node: yaml.Node) -> bool:
    if not isinstance(node, yaml.ScalarNode):
        return False
    return node.style == ">" or (not node.style and node.end_mark.line > node.start_mark.line)


def _as_mapping(node: yaml.Node) -> yaml.Node:
    """Docker Compose and dstack also take a list of NAME=value, in which a bare NAME stands for NAME=${NAME}."""
    if not isinstance(node, yaml.SequenceNode):
        return node
    pairs = []
    for item in node.value:
        if not isinstance(item, yaml.ScalarNode):
            raise BadFile(_line(item), "Write each variable as `- NAME=value`, or as `NAME: value` with no dash.")
        name, equals, value = item.value.partition("=")
        if not equals:
            value = f"${{{name}}}"
        pairs.append([yaml.ScalarNode(item.tag, text, item.start_mark, item.end_mark, '"') for text in (name, value)])
    return yaml.MappingNode(node.tag, pairs, node.start_mark, node.end_mark)


def _check_no_split_number(name: str, value: yaml.Node, line: int, block: Block) -> None:
    """Between braces, YAML reads `usd_per_hour: 2,50` as 2 and a name 50."""
    if name[:1].isdigit() and _is_empty(value) and block.values:
        before = list(block.values)[-1]
        raise BadFile(line, f'Between braces a comma ends a value. Write {before}: "{block.values[before]},{name}".')


def _text(node: yaml.Node) -> str:
    if _is_empty(node):
        return ""
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return ", ".join(item.value for item in node.value)
    raise BadFile(_line(node), 'Give one value or a list here. Quote a value that holds braces, like "${NAME}".')


def _filled(text: str, line: int, environment: Mapping[str, str]) -> Text:
    """Fills in each ${NAME}. $${NAME} stands for the text ${NAME}."""
    for escaped, name in VARIABLE.findall(text):
        if escaped:
            continue
        if not name.isidentifier():
            raise BadFile(line, "A variable is written ${NAME}, with no default. For the text itself write $${…}.")
        if variables.is_ours(name):
            raise BadFile(
                line, f"{name} is one of Fleetwarden's own settings, which never go into Policy or to a host."
            )
        if not environment.get(name):
            return Unset(name)
    return VARIABLE.sub(lambda found: found[0][1:] if found[1] else environment[found[2]], text)
