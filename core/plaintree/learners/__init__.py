"""The learning algorithms, a module or package for each family, and the registry that lists them."""
