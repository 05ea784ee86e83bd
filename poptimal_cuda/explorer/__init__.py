"""A robot that maps a building by itself."""
