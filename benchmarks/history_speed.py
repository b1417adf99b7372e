"""The time that history takes: for a million payments, and for one with its earlier rows."""

import time

import plaintree
from benchmarks.common import print_row, seconds
from benchmarks.payments import HISTORY, payments
from plaintree.table.history import Earlier, HistoryColumns


def report(case, work, repeats):
    start = time.process_time()
    wall = seconds(work, repeats)
    print_row(case, f"{1e3 * wall:,.2f}", f"{1e3 * (time.process_time() - start) / repeats:,.2f}")


small = payments(cards=200, days=40)
model = plaintree.fit(small, "fraud", history=HISTORY, algorithm="cart", validation={"folds": 0}, progress=False)
print_row("Case", "Milliseconds", "Of CPU", header=True)
for cards, days in ((7000, 120), (120_000, 7)):
    large = payments(cards, days)
    report(f"{len(large):,} rows of {cards:,} cards, {len(HISTORY)} columns", lambda t=large: model.history(t), 2)

*earlier, row = small.with_columns(small["at"].cast(str)).to_dicts()
earlier = [other for other in earlier if other["card"] == row["card"] or other["terminal"] == row["terminal"]][-40:]
definitions = model.model.schema.histories()
for count in (1, len(HISTORY)):
    columns = HistoryColumns(dict(list(definitions.items())[:count]))
    case = f"One row with {len(earlier)} earlier records, {count} of those columns"
    report(case, lambda c=columns: c.complete([row], Earlier(earlier)), 500)
