"""Networks, assembled from encoders, memories, heads and critics."""
