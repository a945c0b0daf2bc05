"""Importing these registers them. The conversation's models are here too, as its package knows no roles."""

from agent.admin import knowledge, runs, threads, wakeups

__all__ = ["knowledge", "runs", "threads", "wakeups"]
