"""Conditional inference trees (Hothorn, Hornik and Zeileis 2006), as R's party grows them."""
