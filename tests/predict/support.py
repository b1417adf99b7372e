"""Short ways to decide by a policy."""

from plaintree.predict.policy import Decider, Policy
from tests.support import answers

ALLOW = {"name": "allow"}
BY_HAND = {"bands": [ALLOW, {"name": "block", "min_score": 0.5}]}


def decider(model, policy):
    return Decider(model, Policy.model_validate(policy))


def decide(model, policy, rows, **options):
    return answers(model, rows, decider=decider(model, policy), **options)
