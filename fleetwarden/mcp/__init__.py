"""The agent's tools for an outside assistant, over the Model Context Protocol."""
