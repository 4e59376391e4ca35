"""The `regression` builder, and the independent parts that it puts together."""
