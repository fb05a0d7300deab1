"""One small module for each framework. None is imported, and no framework, until it is used."""
