"""What the learners share: settings, greedy growth, rounding, pruning and shrinkage."""
