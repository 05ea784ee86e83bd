"""Images, gradients and Hessians of a scene."""
