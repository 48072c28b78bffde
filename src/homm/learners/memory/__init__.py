"""Model-based learners: a network reads the examples, and remembers them."""
