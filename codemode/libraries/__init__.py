"""The wheels that a run brings along."""
