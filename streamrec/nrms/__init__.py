"""NRMS (Wu et al. 2019): the network, its training and the model folder."""
