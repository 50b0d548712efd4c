"""How many clicks streamrec earns beside other policies, in simulation and on real logs."""
