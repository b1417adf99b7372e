"""Models of LightGBM, XGBoost and scikit-learn as Plaintree's own. `docs/imports.md` says what is kept and refused."""
