"""Figures. Only those that are given no axes use pyplot."""
