"""Feature files: featurekit's own, and anyone's tables."""
