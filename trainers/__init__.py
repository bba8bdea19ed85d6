"""From a corpus and an architecture to a trained, scored recogniser."""
