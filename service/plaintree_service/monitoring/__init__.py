"""What models are asked in service, and how well they do: drift, the prediction log, outcomes and shadows."""
