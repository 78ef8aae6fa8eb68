"""The HTTP API. It stores and reads runs, and never calls a model or a tool."""
