"""`multiprocessing` and process pools on threads, since a script can start no process.

These modules load in the zygote and import nothing of multiprocessing. It is patched when a script imports it.
"""
