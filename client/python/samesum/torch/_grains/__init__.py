"""Gradients of a user's own model that do not depend on the number of ranks. See docs/grains.md."""
