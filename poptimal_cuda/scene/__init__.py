"""What is rendered, from where, and by which rules."""
