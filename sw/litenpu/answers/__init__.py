"""Turns a model's outputs into what a person asked for: a class, boxes or a mask, and a picture of them."""
