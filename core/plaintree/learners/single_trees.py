"""The registry's learners of one plain tree. They stand apart because ensembles are built over them."""

from plaintree.learners.cart import CART
from plaintree.learners.ctree.learner import CTREE
from plaintree.learners.quinlan.c45 import C45, ID3
from plaintree.learners.quinlan.c50 import C50

SINGLE_TREES = [
    CART,
    CTREE,
    ID3,
    C45,
    C50,
]
