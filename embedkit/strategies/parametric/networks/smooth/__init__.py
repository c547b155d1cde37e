"""Networks that give coordinates directly: the plain MLP, and a user's own module."""
