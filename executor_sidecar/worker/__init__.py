"""The zygote, and all that runs inside a worker. Once a script starts, none of it is trusted."""
