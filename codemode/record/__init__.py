"""What is kept of a run: its request, its calls and their outcomes."""
