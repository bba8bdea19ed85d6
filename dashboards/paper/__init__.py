"""Figures for a paper, drawn by matplotlib and so without a browser."""
