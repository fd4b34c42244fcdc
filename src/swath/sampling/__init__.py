"""Workers, and the sampler that schedules them."""
