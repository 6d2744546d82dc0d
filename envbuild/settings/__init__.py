"""Where things come from at this site: flag, then ENVBUILD_* variable, then ./envbuild.yaml, then the user's file."""

from envbuild.settings.loading import SETTINGS_FILE, load_settings
from envbuild.settings.model import Settings

__all__ = ["SETTINGS_FILE", "Settings", "load_settings"]
