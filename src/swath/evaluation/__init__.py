"""Playing a policy: scores, grids, videos and recordings."""
