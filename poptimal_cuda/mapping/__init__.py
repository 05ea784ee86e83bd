"""What a robot's loop needs on the host: a map of surface from RGB-D frames, and shortest paths."""
