"""Let other packages add to Hydra's config groups, through the entry-point group `glassgrad.configs`."""

from importlib.metadata import entry_points

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class PluginConfigs(SearchPathPlugin):
    """Each entry point names a package with folders such as `model/`. The built-in configs come first."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        """Add each package to the places where Hydra looks."""
        for entry in entry_points(group="glassgrad.configs"):
            search_path.append(entry.name, f"pkg://{entry.module}")
