"""Do the picks give better models? POp-GS's experiments, with a trainer of our own."""
