"""Models and their predictions in the user's own words."""
