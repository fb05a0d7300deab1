"""Building the executor's image and running it in Docker. Nothing here prints."""
