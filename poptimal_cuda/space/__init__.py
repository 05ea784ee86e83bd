"""Maps of free, occupied and unknown space."""
