"""Model assessment: validation, metrics, calibration, intervals, stability and comparison."""
