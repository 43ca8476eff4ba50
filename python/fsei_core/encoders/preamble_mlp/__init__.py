"""A small network on the statistics of a periodic preamble, which training selects for a population of emitters."""
