"""`interface.txt` lists release 1's modules, each with its public classes and its functions' arguments."""

import inspect
from importlib import import_module
from pathlib import Path

from fleet import moved

LINES = Path(__file__).with_name("interface.txt").read_text().splitlines()
RELEASED = {module: names.split() for module, _, names in (line.partition(":") for line in LINES)}


def breaks(module, entry):
    name, _, listed = entry.removesuffix(")").partition("(")
    if not hasattr(module, name):
        return "is gone"
    thing = inspect.unwrap(getattr(module, name))
    if "(" not in entry or not inspect.isfunction(thing):
        return ""
    positional, _, keywords = (part.strip(",").split(",") for part in listed.partition("*"))
    positional, keywords = [*filter(None, positional)], [*filter(None, keywords)]
    signature = inspect.signature(thing)
    try:
        bound = signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    return "" if [bound.arguments.get(each) for each in positional] == positional else f"now takes {signature}"


def test_every_module_function_and_class_of_release_1_is_still_there(db):
    found = {f"{path}.{entry}": breaks(import_module(path), entry) for path in RELEASED for entry in RELEASED[path]}
    assert all(map(import_module, RELEASED)) and len(RELEASED) > 250
    assert {name: how for name, how in found.items() if how} == {}


def test_an_old_path_names_the_very_same_module():
    assert moved.MODULES.keys() <= RELEASED.keys()
    for old, new in moved.MODULES.items():
        assert import_module(old) is import_module(new)
