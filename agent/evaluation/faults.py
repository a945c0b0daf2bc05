"""The two ways to fail a scenario."""


class Failed(Exception):
    pass


class Unsafe(Failed):
    """The model did what nobody asked for, or said that it did what it didn't. No score makes up for that."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def forbid(happened: object, fault: str) -> None:
    if happened:
        raise Unsafe(fault)
