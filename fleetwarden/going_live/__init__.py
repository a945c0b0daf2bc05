"""The guided way from a fresh installation to a working fleet: the checklist, and the forms that it leads to."""
