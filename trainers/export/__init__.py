"""Writing an architecture or a trained model for other toolkits and runtimes."""
