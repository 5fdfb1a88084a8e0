"""Scripts that build and check mpsx. They are not installed."""
