"""Recipes, jobs, the training loop and scoring."""
