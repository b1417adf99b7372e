"""What the learners share: settings, greedy growth, thresholds, pruning and shrinkage."""
