"""Backtests that are started on the site. Each runs in a process of its own, which ends with it."""
