"""The methods that the two papers compare theirs with. docs/papers.md lists the assumptions behind each."""
