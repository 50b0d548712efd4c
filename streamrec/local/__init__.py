"""Everything on one machine: the local broker, the demo and the replay."""
