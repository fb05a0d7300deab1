"""Runs, sessions and resumes that are kept in the store. Each is the usual run, with a keeper that writes it ahead."""
