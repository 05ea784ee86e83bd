"""An RGB-D camera that explores furnished rooms."""
