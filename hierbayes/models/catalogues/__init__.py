"""The `population` builder, and its parts."""
