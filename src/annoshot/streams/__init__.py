"""`annoshot stream` and `annoshot forgetting`: from files to `stream_sim`'s arrays, and back to results."""
