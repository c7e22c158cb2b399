"""Figures and pages made from data. Nothing here runs a strategy."""
