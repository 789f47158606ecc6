"""The first released format.

No state is migrated to it: a new state is made from `skyctl.state.tables`, and stamped with the latest revision.
"""

revision = "0004"
down_revision = None
