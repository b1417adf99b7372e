"""Simulated card payments, and the history that an analyst would declare for them."""

import numpy as np
import polars as pl

START = np.datetime64("2025-01-01", "s")
CARD, TERMINAL = {"by": "card", "time": "at"}, {"by": "terminal", "time": "at"}
REPORTED = {"of": "fraud", "take": "mean", "known_after": 7}
HISTORY = {
    "card's payments in an hour": CARD | {"take": "count", "window": 1 / 24},
    "card's payments in a day": CARD | {"take": "count", "window": 1},
    "card's payments in 30 days": CARD | {"take": "count", "window": 30},
    "days since card's last payment": CARD | {"take": "days_since"},
    "card's spending in a day": CARD | {"of": "amount", "take": "sum", "window": 1},
    "card's highest amount in a day": CARD | {"of": "amount", "take": "max", "window": 1},
    "card's usual amount": CARD | {"of": "amount", "take": "mean", "window": 30},
    "terminal's fraud rate in 7 days": TERMINAL | REPORTED | {"window": 7},
    "terminal's fraud rate in 30 days": TERMINAL | REPORTED | {"window": 30},
    "terminal's last payment was fraud": TERMINAL | REPORTED | {"take": "last", "window": 30},
}


def payments(cards=1000, days=120, seed=0):
    """Each card has its own pace, usual amount and few terminals. There are three kinds of fraud:

    - a stolen card makes a burst of larger payments within some hours, at any terminal;
    - at a terminal that has been broken into, most payments are fraud for three to five weeks;
    - a few payments are disputed at random, which nothing can predict.
    """
    rng, n_terminals = np.random.default_rng(seed), cards
    usual, haunts = rng.lognormal(3.5, 0.7, cards), rng.integers(n_terminals, size=(cards, 20))
    card = np.repeat(np.arange(cards), rng.poisson(rng.gamma(3, 0.4, cards) * days))
    day = rng.integers(days, size=len(card)) + rng.normal(0.58, 0.17, len(card)) % 1
    terminal, amount = haunts[card, rng.integers(20, size=len(card))], usual[card] * rng.lognormal(0, 0.4, len(card))
    broken_from = np.where(rng.random(n_terminals) < days / 2000, rng.uniform(-20, days, n_terminals), np.inf)
    broken_until = broken_from + rng.uniform(21, 35, n_terminals)
    is_broken = (day >= broken_from[terminal]) & (day < broken_until[terminal])
    honest = card, day, terminal, amount, rng.random(len(card)) < np.where(is_broken, 0.8, 0.0005)

    n_thefts = cards * days // 500
    theft = np.repeat(np.arange(n_thefts), 1 + rng.poisson(3, n_thefts))
    card, n = rng.integers(cards, size=n_thefts)[theft], len(theft)
    day = rng.uniform(0, days, n_thefts)[theft] + rng.exponential(0.1, n)
    stolen = card, day, rng.integers(n_terminals, size=n), usual[card] * rng.lognormal(1.1, 0.5, n), np.ones(n, bool)

    card, day, terminal, amount, fraud = map(np.concatenate, zip(honest, stolen, strict=True))
    columns = {
        "at": (START + (day * 86400).astype("timedelta64[s]")).astype("datetime64[ms]"),
        "card": "C" + pl.Series(100_000 + card).cast(pl.String),
        "terminal": "T" + pl.Series(100_000 + terminal).cast(pl.String),
        "amount": amount.round(2),
        "fraud": fraud.astype(int),
    }
    return pl.DataFrame(columns).sort("at", maintain_order=True)
