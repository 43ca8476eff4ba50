"""Loading of labeled bursts from recordings, and estimation of detector and signal parameters."""
