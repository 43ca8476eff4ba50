"""Named physical estimates in real units, with one extractor for each signal class."""
