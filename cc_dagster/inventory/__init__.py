"""The graph of what a destination holds, and `status`, `verify`, `remove` and retention on it."""
