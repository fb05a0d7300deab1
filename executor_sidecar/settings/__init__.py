"""The executor's settings, and where they are read from. The host reads them too."""
