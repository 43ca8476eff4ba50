"""fsei watch. `command` parses the options, and `flowgraph` runs the blocks."""
