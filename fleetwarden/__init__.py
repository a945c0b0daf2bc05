import fleet  # noqa: F401 (it keeps the old import paths of this package working)
