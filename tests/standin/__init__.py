"""A strict stand-in for Foundation, Metal and MPS, over which the Metal back end runs on Linux."""
