"""The `sky` builder: a spectrum from the pixels of a masked, noisy map."""
