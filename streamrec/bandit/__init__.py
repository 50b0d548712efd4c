"""LinUCB (Li et al. 2010) and its features, on arrays alone."""
