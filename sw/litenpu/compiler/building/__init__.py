"""What an operator's lowering makes its layers with."""
