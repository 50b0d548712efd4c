"""NRMS (Wu et al. 2019): the network, its word layers, training and the model folder."""

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
