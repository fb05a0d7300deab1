"""Small pieces that any layer may use."""
