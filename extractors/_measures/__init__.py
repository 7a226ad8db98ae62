"""The maths of the profile and of radiomics, as plain functions that return named values."""
