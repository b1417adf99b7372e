"""The registry's learners of one plain tree. They stand apart because ensembles are built over them."""

from plaintree.learners.cart import CART

SINGLE_TREES = [
    CART,
]
