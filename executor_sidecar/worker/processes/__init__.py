"""`multiprocessing` and process pools on threads, since a script can start no process.

These modules load while multiprocessing is being imported, so they import nothing of it themselves.
"""
