"""Models that fit on one page: the ways to make one, and the contest between them."""
