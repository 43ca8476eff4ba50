"""Training of the encoders. `trainer` defines the interface that `hda_dml` and `icvmd_sat` implement."""
