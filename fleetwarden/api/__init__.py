"""The JSON API. Its paths and field names are a promise: within a version they are only added to."""
