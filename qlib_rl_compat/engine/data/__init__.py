"""Bars and orders as arrays, and what a stock's earlier days say about each day."""
