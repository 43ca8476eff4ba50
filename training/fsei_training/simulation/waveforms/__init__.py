"""The simulated waveforms: one module each, listed in `registry.WAVEFORMS`."""
