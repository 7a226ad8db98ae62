"""What every stage shares. It knows nothing of any of them."""
