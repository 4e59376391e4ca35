"""PyMC steps that each update one block of variables, and the sweep that combines them."""
