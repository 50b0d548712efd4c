"""A streaming news recommender. The public Python surface is `streamrec.client`."""
