"""How the models in featurekit/shipped/ are made."""
