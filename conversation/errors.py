class ConversationError(Exception):
    """A request that can't be met. Its text names the cause and is fit to show to a person."""
