"""One small module for each framework. Each imports its framework, so none is imported until it is used."""
