"""Numerical routines that map arrays to fitted values and hold no run state."""
