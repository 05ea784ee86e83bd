"""What `poptimal bench` measures, and the scenes and peers that it measures with."""
