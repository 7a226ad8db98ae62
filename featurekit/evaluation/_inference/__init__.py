"""What a saved model needs: probabilities, flags on unfamiliar slices, and heat maps."""
