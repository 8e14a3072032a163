"""The ready-made code location, which `cc-dagster ui` and workspace.yaml load."""

from cc_dagster.orchestration.ready_made import ready_made_definitions

defs = ready_made_definitions()
