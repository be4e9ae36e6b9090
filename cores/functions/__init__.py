"""The function unit, which runs the instructions of softmax and its like: operands, product, result."""
