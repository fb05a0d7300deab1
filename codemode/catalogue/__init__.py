"""How a model learns which tools there are, and how to call them."""
