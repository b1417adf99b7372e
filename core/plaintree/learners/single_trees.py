"""The learners that give one plain tree. They are listed outside the registry because the forest imports them."""

from plaintree.learners.c45.c45 import C45, ID3
from plaintree.learners.c45.c50 import C50
from plaintree.learners.cart import CART
from plaintree.learners.ctree.learner import CTREE
from plaintree.learners.oblique.butia import BUTIA
from plaintree.learners.oblique.co2 import CO2
from plaintree.learners.oblique.hhcart import HHCART
from plaintree.learners.oblique.odt import ODT
from plaintree.learners.oblique.tors import TORS, WOLTREG

OBLIQUE_TREES = [TORS, WOLTREG, ODT, HHCART, BUTIA, CO2]
SINGLE_TREES = [CART, CTREE, ID3, C45, C50, *OBLIQUE_TREES]
