"""The `deconvolution` builder."""
