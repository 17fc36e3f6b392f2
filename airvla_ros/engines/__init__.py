"""Ways to run the network, and the Policy that wraps them."""
