"""Talks to any OpenAI-compatible chat API, and survives whatever it answers."""
