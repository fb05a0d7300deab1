"""Reaching a worker, through an embedded executor or a remote one."""
