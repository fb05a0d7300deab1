"""The programs of the executor's image: the executor itself, its relay, its health probe and Compose's set-up."""
