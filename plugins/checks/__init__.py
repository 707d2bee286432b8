"""What plugins are installed, and whether they work. `glassgrad plugins` and `glassgrad check` print this."""

from glassgrad.plugins.checks.findings import Finding
from glassgrad.plugins.checks.inventory import Listed, inventory
from glassgrad.plugins.checks.kinds import check
from glassgrad.plugins.checks.subjects import check_all

__all__ = ["Finding", "Listed", "check", "check_all", "inventory"]
