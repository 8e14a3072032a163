"""Starting and supervising Dagster for `cc-dagster ui`, and the demo."""
