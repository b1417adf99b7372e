"""Tables in, readable trees out."""
