"""Demand to replay. `history` is imported by itself, since it needs Django."""

from fleet.backtest.traces.csv_file import CsvOptions, read_csv
from fleet.backtest.traces.trace import Trace

__all__ = ["CsvOptions", "Trace", "read_csv"]
