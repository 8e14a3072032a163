"""Everything that needs Dagster.

No module here may use `from __future__ import annotations`: Dagster reads the annotations.
"""

from cc_dagster.orchestration.internals import register_library

register_library()
