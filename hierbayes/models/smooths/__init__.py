"""The `gp_density` builder."""
