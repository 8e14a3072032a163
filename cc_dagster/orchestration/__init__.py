"""Everything that needs Dagster.

No module here may use `from __future__ import annotations`: Dagster reads the annotations.
"""
