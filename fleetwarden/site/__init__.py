"""The admin site and its navigation."""
