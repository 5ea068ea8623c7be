"""`group_by`: one selection or estimate for each group of rows."""

from bandwise._groups.api import Groups, group_by
from bandwise._groups.results import GroupResults

__all__ = ["GroupResults", "Groups", "group_by"]
